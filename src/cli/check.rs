//! `bloomgate check`.

use std::io::{self, Write};
use std::path::Path;

use super::list_args::{self, ListArgs};
use super::outcome::{STDOUT, Status, Stdout, stdout};
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::host_name::has_known_ending;
use crate::base::keys::random_seed;
use crate::base::lines::Lines;
use crate::base::log::warn;
use crate::base::text::{counted, excerpt};
use crate::host::names::InterfaceNames;
use crate::host::zones::Zones;
use crate::list::{Asked, Subject, subject_of_line};
use crate::output::answer::Answer;
use crate::output::json_line;
use crate::output::question::Question;
use crate::policy::Policy;

const STDIN: &str = "standard input";
const MAX_WARNINGS: u64 = 10;

/// Say whether addresses are blocked or names listed, and why
#[derive(clap::Args)]
pub(super) struct Args {
    /// Addresses or host names to check [default: one a line from standard input]
    #[arg(value_name = "ADDRESS|NAME")]
    addresses: Vec<String>,
    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
    /// Answer as enforce does with this inside interface. Repeatable
    #[arg(long, value_name = "IFACE")]
    inside: Vec<String>,
    #[command(flatten)]
    lists: ListArgs,
    #[command(flatten)]
    rules: super::rule_args::RuleArgs,
    #[command(flatten)]
    question: Question,
}

struct Checker {
    policy: Policy,
    question: Question,
    judged: crate::policy::Match,
    /// This is `None` without inside interfaces.
    zones: Option<Zones>,
    json: bool,
    out: Stdout,
    any_blocked: bool,
    has_checked_name: bool,
}

pub(super) fn run(args: &Args) -> Result<Status> {
    let mut sources = args.lists.sources()?;
    let from_stdin = args.addresses.is_empty() || args.addresses == ["-"];
    let addresses: Vec<_> = args
        .addresses
        .iter()
        .filter(|_| !from_stdin)
        .map(|text| parse_argument(text))
        .collect::<Result<_>>()?;
    let rules = args.rules.rules(&sources)?;
    if args.lists.block.is_empty() && args.lists.labels.is_empty() && rules.all.is_empty() {
        bail!("there is nothing to check against; name a blocklist with -b, or give a --rule");
    }
    if from_stdin && sources.paths().any(|path| path == Path::new("-")) {
        bail!(
            "standard input can't hold both a list and the addresses; give the addresses as arguments"
        );
    }
    let interfaces = InterfaceNames {
        outer: Vec::new(),
        inside: args.inside.clone(),
    };
    let zones = Zones::read(&interfaces, &[]).at("reading the routes")?;
    let mut checker = Checker {
        zones: (!args.inside.is_empty()).then_some(zones),
        policy: list_args::policy(&mut sources, &rules, random_seed())?,
        question: args.question.clone(),
        judged: args.lists.judged(),
        json: args.json,
        out: stdout(),
        any_blocked: false,
        has_checked_name: false,
    };
    addresses
        .into_iter()
        .try_for_each(|asked| checker.check(&asked))?;
    let unread = if from_stdin {
        checker.check_lines()?
    } else {
        0
    };
    checker.out.flush().at(STDOUT)?;
    if checker.has_checked_name && !checker.policy.names().has_blocked() {
        warn(
            "no blocklist has a host name, and names are not looked up; `getent ahosts NAME` gives the addresses",
        );
    }
    if unread > 0 {
        bail!(
            "{STDIN}: {} not be checked",
            counted(unread, "line could", "lines could")
        );
    }
    Ok(Status::matched(checker.any_blocked))
}

/// A file's name may look like a host's, and to call that `passed` would be a wrong all-clear.
fn parse_argument(text: &str) -> Result<Asked> {
    let asked = Asked::parse(text)?;
    if matches!(asked, Asked::Name(_))
        && !has_known_ending(text.as_bytes())
        && Path::new(text).is_file()
    {
        bail!(
            InvalidInput,
            "`{text}` is a file, not an address or a host name"
        );
    }
    Ok(asked)
}

impl Checker {
    fn check(&mut self, asked: &Asked) -> Result<()> {
        let answer = match asked {
            &Asked::Address(address) => {
                let judged = self.question.judged_sides(
                    &self.policy,
                    address,
                    self.judged,
                    self.zones.as_ref(),
                )?;
                Answer::new(&self.policy, address, &self.question, judged)?
            }
            Asked::Name(name) => Answer::of_name(&self.policy, name),
        };
        self.has_checked_name |= matches!(asked, Asked::Name(_));
        self.any_blocked |= answer.is_blocked();
        if self.json {
            json_line(&mut self.out, &answer)
        } else {
            writeln!(self.out, "{answer}")
        }
        .at(STDOUT)
    }

    /// Finds each line's address or name as a list would. Returns how many lines could not be checked.
    fn check_lines(&mut self) -> Result<u64> {
        let mut lines = Lines::new(STDIN, io::stdin().lock())?;
        let mut checked = 0u64;
        let mut unread = 0;
        // Lines with no address, before the first that has one.
        let mut titles = 0;
        while let Some(line) = lines.next(|| self.out.flush().at(STDOUT))? {
            const NO_ADDRESS: &str = "there is no address or host name on this line";
            let (count, reason) = match subject_of_line(line) {
                Subject::Asked(asked) => {
                    self.check(&asked)?;
                    checked += 1;
                    continue;
                }
                Subject::Blank => continue,
                Subject::Unclear(reason) => (&mut unread, reason),
                Subject::Words if checked == 0 => (&mut titles, NO_ADDRESS),
                Subject::Words => (&mut unread, NO_ADDRESS),
            };
            *count += 1;
            if *count <= MAX_WARNINGS {
                let text = excerpt(line);
                warn(format_args!("{STDIN}:{}: {reason}: `{text}`", lines.number));
            }
        }
        // A title is no address, unless nothing else came.
        Ok(unread + if checked == 0 { titles } else { 0 })
    }
}
