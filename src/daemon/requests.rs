//! What each request of `bloomgate ctl` does, and how it is answered.

use std::net::IpAddr;

use crossbeam_channel::Sender;
use serde::Serialize;

use super::Daemon;
use super::message::{Message, Outcome, Query, Reload, Reply};
use super::owner::Owner;
use super::socket::Request;
use crate::attack::mitigation::Mitigation;
use crate::base::address::IpRange;
use crate::base::error::{Context, bail};
use crate::base::text::{clock, printable};
use crate::control::{Allow, Block, Book, Command, Controller, Held, Record, Unblock};
use crate::list::{Action, Asked};
use crate::output::answer::{Answer, Override};
use crate::output::question::Question;
use crate::output::summary::mitigation_table;
use crate::output::table;
use crate::output::{drop_table, json_line};
use crate::{Result, Timestamp};

impl Query {
    pub fn answer(self, owner: &Owner) {
        let in_force = |book: &Book| book.records_in_force().cloned().collect();
        match self {
            Self::Check {
                asked,
                question,
                as_json,
                answer,
            } => drop(answer.send(check(owner, asked, &question, as_json))),
            Self::Drops(answer) => {
                drop(answer.send(owner.kernel.as_ref().map(|kernel| kernel.latest_drops())))
            }
            Self::Bans(answer) => drop(answer.send(in_force(owner.controller.bans()))),
            Self::Allows(answer) => drop(answer.send(in_force(owner.controller.allows()))),
        }
    }
}

impl Daemon {
    pub(super) fn answer(&self, request: Request) -> Result<Reply> {
        let output = match request {
            Request::Block {
                entry,
                mut entries,
                length,
                reason,
                force,
                merge,
            } => {
                entries.extend(entry);
                return self.execute(Command::Block(Block {
                    entries,
                    length,
                    reason,
                    force,
                    merge,
                }));
            }
            Request::Unblock {
                entry,
                mut entries,
                reason,
                missing_ok,
            } => {
                entries.extend(entry);
                return self.execute(Command::Unblock(Unblock {
                    entries,
                    reason,
                    missing_ok,
                }));
            }
            Request::Allow {
                entries,
                length,
                reason,
            } => {
                return self.execute(Command::Allow(Allow {
                    entries,
                    length,
                    reason,
                }));
            }
            Request::Unallow { entries } => return self.execute(Command::Unallow(entries)),
            Request::Check { address, json } => {
                return self.check(Asked::Address(address), Question::default(), json);
            }
            Request::CheckPacket {
                address,
                json,
                question,
            } => return self.check(Asked::Address(address), question, json),
            Request::CheckName { name, json } => {
                return self.check(Asked::parse(&name)?, Question::default(), json);
            }
            Request::Drops { json } => self.list_drops(json)?,
            Request::Mitigations { json } => self.list_mitigations(json)?,
            Request::Unmitigate { which } => self.end_mitigations(&which)?,
            Request::Reload { force, lists } => {
                return Ok(self.reload(Reload {
                    names: lists,
                    force,
                }));
            }
            Request::Reopen => {
                self.run.reopen_sinks();
                String::new()
            }
            Request::Status { json: true } => json(&self.status(self.run.summary())?)?,
            Request::Status { json: false } => self.status(self.run.summary())?.text(self, false),
            Request::Screen => json(&self.status(self.run.summary())?.screen(self))?,
            Request::Bans { json } => self.list("Bans", Query::Bans, json)?,
            Request::Allows { json } => self.list("Allows", Query::Allows, json)?,
        };
        Ok(Reply {
            output,
            ..Reply::default()
        })
    }

    fn execute(&self, command: Command) -> Result<Reply> {
        let done = self.ask(|answer| Message::Execute(command, answer))??;
        Ok(Reply {
            output: text_of(&done.lines),
            warnings: done.warnings,
            ..Reply::default()
        })
    }

    fn reload(&self, request: Reload) -> Reply {
        let mut reply = Reply::default();
        for outcome in self.outcomes_of(|outcomes| Message::Reload(request, outcomes)) {
            match outcome {
                Outcome::Line(line) => reply.output += &text_of(&[line]),
                Outcome::Warning(warning) => reply.warnings.push(warning),
                Outcome::Error(error) => reply.errors.push(error.to_string()),
            }
        }
        reply
    }

    /// Ends the rule with this number, or those for this target, for the rest of the flood.
    fn end_mitigations(&self, which: &str) -> Result<String> {
        let is_chosen =
            |it: &Mitigation| it.id.to_string() == which || it.target.to_string() == which;
        let ended = self
            .run
            .mitigator()
            .map(|mut mitigator| mitigator.decline(is_chosen))
            .unwrap_or_default();
        if ended.is_empty() {
            bail!(
                "no mitigation has the number or the target `{which}`; `bloomgate ctl mitigations` lists them"
            );
        }
        self.apply_mitigations()?;
        let line = |it: &Mitigation| {
            format!(
                "ended mitigation {} for the rest of this flood: {}\n",
                it.id, it.rule
            )
        };
        Ok(ended.iter().map(line).collect())
    }

    fn query<T>(&self, query: impl FnOnce(Sender<T>) -> Query) -> Result<T> {
        self.ask(|answer| Message::Query(query(answer)))
    }

    fn check(&self, asked: Asked, question: Question, as_json: bool) -> Result<Reply> {
        self.query(|answer| Query::Check {
            asked,
            question,
            as_json,
            answer,
        })?
    }

    fn list_drops(&self, as_json: bool) -> Result<String> {
        let Some(rows) = self.query(Query::Drops)? else {
            bail!("monitor drops nothing; its --packets and --events say what it would");
        };
        match (as_json, rows.is_empty()) {
            (true, _) => rows.iter().map(json).collect(),
            (false, true) => Ok("no drops\n".into()),
            (false, false) => Ok(drop_table(&rows).text(false)),
        }
    }

    fn list_mitigations(&self, as_json: bool) -> Result<String> {
        let Some(active) = self
            .run
            .mitigator()
            .map(|mitigator| mitigator.in_force.clone())
        else {
            bail!("this process was started without --mitigate");
        };
        match (as_json, active.is_empty()) {
            (true, _) => active.iter().map(json).collect(),
            (false, true) => Ok("no mitigations\n".into()),
            (false, false) => Ok(mitigation_table("Mitigations", &active).text(false)),
        }
    }

    fn list(
        &self,
        title: &str,
        query: fn(Sender<Vec<Record>>) -> Query,
        as_json: bool,
    ) -> Result<String> {
        let records = self.query(query)?;
        let rows = records.iter().map(Row::new);
        if as_json {
            return rows.map(|row| json(&row)).collect();
        }
        if records.is_empty() {
            return Ok(format!("no {}\n", title.to_lowercase()));
        }
        let heading = [title, "since (UTC)", "expires", "origin", "reason"];
        Ok(table::lay_out(
            "<<<<<",
            &heading,
            rows.map(Row::cells),
            false,
        ))
    }
}

#[derive(Serialize)]
struct Row<'a> {
    entry: IpRange,
    since: Timestamp,
    expires: Timestamp,
    origin: &'a str,
    reason: &'a str,
}

impl<'a> Row<'a> {
    fn new(record: &'a Record) -> Self {
        Self {
            entry: record.entry,
            since: Timestamp::from_nanos(record.stamp.saturating_mul(1000)),
            expires: record.expiry(),
            origin: &record.origin,
            reason: &record.reason,
        }
    }

    fn cells(self) -> [String; 5] {
        let until = match self.expires {
            Timestamp::UNKNOWN => "never".into(),
            time => clock(time),
        };
        [
            self.entry.to_string(),
            clock(self.since),
            until,
            printable(self.origin).into(),
            printable(self.reason).into(),
        ]
    }
}

fn check(owner: &Owner, asked: Asked, question: &Question, as_json: bool) -> Result<Reply> {
    if owner.is_withheld() {
        bail!(
            "an allowlist is missing, so this process can't tell what the kernel blocks; `ctl status` names the list"
        );
    }
    let policy = owner.policy.get();
    let answer = match asked {
        Asked::Address(address) => {
            let has_inside = !owner.settings.interfaces.inside.is_empty();
            let zones = has_inside.then_some(&owner.host.protected.zones);
            let judged =
                question.judged_sides(&policy, address, owner.settings.options.judged, zones)?;
            let mut answer = Answer::new(&policy, address, question, judged)?;
            add_overrides(&mut answer, &owner.controller, address);
            answer
        }
        Asked::Name(name) => Answer::of_name(&policy, &name),
    };
    let output = if as_json {
        json(&answer)?
    } else {
        format!("{answer}\n")
    };
    Ok(Reply {
        output,
        nothing_matched: !answer.is_blocked(),
        ..Reply::default()
    })
}

/// Adds the bans and the allows that cover the address.
fn add_overrides(answer: &mut Answer<'_>, controller: &Controller, address: IpAddr) {
    let describe = |held: &Held, action| Override {
        action,
        entry: held.record.entry,
        expires: held.record.expiry(),
        reason: held.record.reason.to_string(),
    };
    for held in controller.bans_covering(address) {
        answer.add(describe(held, Action::Block));
    }
    for held in controller.allows_covering(address) {
        answer.add(describe(held, Action::Allow));
    }
    if let Some(role) = controller.spared().get(&address) {
        answer.add(Override {
            action: Action::Allow,
            entry: address.into(),
            expires: Timestamp::UNKNOWN,
            reason: format!("the lockout guard protects it while it is {role}"),
        });
    }
}

fn text_of(lines: &[String]) -> String {
    lines
        .iter()
        .map(|line| format!("{}\n", printable(line)))
        .collect()
}

fn json(value: &impl Serialize) -> Result<String> {
    let mut line = Vec::new();
    json_line(&mut line, value).at("writing the answer")?;
    String::from_utf8(line).at("writing the answer")
}
