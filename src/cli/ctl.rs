//! `bloomgate ctl`.

use std::path::PathBuf;
use std::time::Duration;

use super::values::duration;
use super::{Status, print_text};
use crate::daemon::control::{self, Request};
use crate::list::{parse_address, parse_entry};
use crate::{Error, Result};

/// Talk to a running monitor or enforce
#[derive(clap::Args)]
pub(super) struct Args {
    /// The socket that it was given with --control
    #[arg(
        long,
        value_name = "SOCKET",
        global = true,
        default_value = "/run/bloomgate/control.sock"
    )]
    control: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the summary so far
    Status {
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Read every list again
    Reload {
        /// Accept a list that is empty or has lost over half its entries
        #[arg(long)]
        force: bool,
    },
    /// Ban an address, prefix or range
    Block {
        /// What to ban
        entry: String,
        /// End the ban after this long [default: never]
        #[arg(long = "for", value_name = "D", value_parser = duration)]
        length: Option<Duration>,
        /// A note for `ctl bans`, events and the fleet, of up to 200 characters
        #[arg(long, value_name = "TEXT", default_value = "manual")]
        reason: String,
        /// Ban it even if it covers this host's own addresses, gateways, resolvers or SSH peers
        #[arg(long)]
        force: bool,
    },
    /// End a ban
    Unblock {
        /// The entry, as `ctl bans` shows it
        entry: String,
    },
    /// List the bans in force
    Bans {
        /// Print a line of JSON for each
        #[arg(long)]
        json: bool,
    },
    /// Say whether an address is blocked now, and why
    Check {
        /// The address
        address: String,
        /// Print the answer as JSON
        #[arg(long)]
        json: bool,
    },
}

pub(super) fn run(args: Args) -> Result<Status> {
    let request = match args.command {
        Command::Status { json } => Request::Status { json },
        Command::Reload { force } => Request::Reload { force },
        Command::Block {
            entry,
            length,
            reason,
            force,
        } => Request::Block {
            entry: parse_entry(&entry)?,
            length,
            reason,
            force,
        },
        Command::Unblock { entry } => Request::Unblock {
            entry: parse_entry(&entry)?,
        },
        Command::Bans { json } => Request::Bans { json },
        Command::Check { address, json } => Request::Check {
            address: parse_address(&address)?,
            json,
        },
    };
    let reply = control::ask(&args.control, &request)?;
    let printed = print_text(reply.output);
    match Status::of(
        reply
            .errors
            .into_iter()
            .map(Error::new)
            .chain(printed.err().and_then(super::unless_closed)),
    ) {
        Status::Done => Ok(Status::matched(!reply.nothing_matched)),
        failed => Ok(failed),
    }
}
