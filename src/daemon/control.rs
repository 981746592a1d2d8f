//! The control socket: one line of JSON from `bloomgate ctl`, and one back.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};

use super::Service;
use crate::base::address::IpRange;
use crate::base::error::{Context, bail};
use crate::base::sync::lock;
use crate::base::text::clock;
use crate::base::text::printable;
use crate::output::answer::Answer;
use crate::output::json_line;
use crate::output::table::Table;
use crate::{Error, Result, Timestamp};

const MAX_REQUEST_LEN: u64 = 1 << 16;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Status {
        json: bool,
    },
    Reload {
        force: bool,
    },
    Block {
        entry: IpRange,
        length: Option<Duration>,
        reason: String,
        force: bool,
    },
    Unblock {
        entry: IpRange,
    },
    Bans {
        json: bool,
    },
    Check {
        address: IpAddr,
        json: bool,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub output: String,
    pub errors: Vec<String>,
    pub nothing_matched: bool,
}

/// Sends a request to the process behind `path`, and waits until it has been carried out.
pub(crate) fn ask(path: &Path, request: &Request) -> Result<Reply> {
    let place = path.display();
    let stream = UnixStream::connect(path).map_err(|error| {
        let fix = if error.kind() == io::ErrorKind::PermissionDenied {
            "only its owner can use it, so try sudo"
        } else {
            "is monitor or enforce running with this --control?"
        };
        Error::new(format!("{place}: {error}; {fix}"))
    })?;
    // A reload may wait for one download and then make another.
    let timeout = Duration::from_secs(if matches!(request, Request::Reload { .. }) {
        1800
    } else {
        30
    });
    stream
        .set_read_timeout(Some(timeout))
        .and_then(|()| json_line(&mut BufWriter::new(&stream), request))
        .map_err(|error| Error::new(format!("{place}: {error}")))?;
    serde_json::from_reader(BufReader::new(&stream)).at(format_args!("{place}: no answer"))
}

/// The socket's file, which is removed when this is dropped.
pub(crate) struct ControlSocket {
    listener: Socket,
    path: PathBuf,
}

impl ControlSocket {
    pub fn bind(path: &Path) -> Result<Self> {
        let place = format!("--control {}", path.display());
        match path.symlink_metadata() {
            Ok(file) if !file.file_type().is_socket() => {
                bail!("{place}: this exists and is no socket; choose another name")
            }
            Ok(_) if UnixStream::connect(path).is_ok() => {
                bail!("{place}: another process is listening here; give each its own")
            }
            Ok(_) => std::fs::remove_file(path).at(&place)?,
            Err(_) => {}
        }
        let listener = Socket::new(Domain::UNIX, Type::STREAM, None).at(&place)?;
        listener
            .bind(&SockAddr::unix(path).at(&place)?)
            .at(&place)?;
        let socket = Self {
            listener,
            path: path.into(),
        };
        // Nobody can connect before `listen`, so there is no moment of wider access.
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))
            .and_then(|()| socket.listener.listen(128))
            .at(&place)?;
        Ok(socket)
    }

    pub fn serve(&self, service: &Arc<Service>) -> Result<()> {
        service.serve(
            "control socket",
            self.listener.try_clone().at(self.path.display())?,
            |service, client| {
                let mut line = Vec::new();
                BufReader::new(client.take(MAX_REQUEST_LEN)).read_until(b'\n', &mut line)?;
                let reply = serde_json::from_slice(&line)
                    .at("the request is from another version of bloomgate")
                    .and_then(|request| service.answer(request));
                let mut out = BufWriter::new(client);
                json_line(
                    &mut out,
                    &reply.unwrap_or_else(|error| Reply {
                        errors: vec![error.to_string()],
                        ..Reply::default()
                    }),
                )?;
                out.flush()
            },
        )
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

#[derive(Serialize)]
struct BanRow<'a> {
    entry: IpRange,
    since: Timestamp,
    expires: Timestamp,
    origin: &'a str,
    reason: &'a str,
}

fn json(value: &impl Serialize) -> Result<String> {
    let mut line = Vec::new();
    json_line(&mut line, value).at("writing the answer")?;
    String::from_utf8(line).at("writing the answer")
}

impl Service {
    fn answer(&self, request: Request) -> Result<Reply> {
        let mut reply = Reply::default();
        reply.output = match request {
            Request::Status { json: true } => json(&self.status(self.run.summary()))?,
            Request::Status { json: false } => self.status(self.run.summary()).text(self, false),
            Request::Reload { force } => {
                let (lines, errors): (Vec<String>, Vec<Error>) =
                    itertools::Itertools::partition_result(self.reload_all(force).into_iter());
                reply.errors = errors.iter().map(Error::to_string).collect();
                lines.into_iter().map(|line| line + "\n").collect()
            }
            Request::Block {
                entry,
                length,
                reason,
                force,
            } => {
                let ban = self.block(entry, length, &reason, force)?;
                let mut line = format!(
                    "banned {entry} until {}",
                    ban.expires
                        .map_or("it is unblocked".into(), |_| clock(ban.expiry()) + " UTC")
                );
                if self.run.policy().get().allows_part_of(entry) {
                    let _ = write!(
                        line,
                        ", but an allowlist still wins for {}",
                        if entry.host().is_some() {
                            "it"
                        } else {
                            "its addresses"
                        }
                    );
                }
                line + "\n"
            }
            Request::Unblock { entry } => self
                .unblock(entry)
                .map(|()| format!("unbanned {entry}\n"))?,
            Request::Bans { json } => self.list_bans(json)?,
            Request::Check {
                address,
                json: as_json,
            } => {
                let bans = lock(&self.bans);
                let policy = self.run.policy().get();
                let answer = Answer::new(&policy, address).with_bans(bans.covering(address));
                reply.nothing_matched = !answer.is_blocked();
                if as_json {
                    json(&answer)?
                } else {
                    format!("{answer}\n")
                }
            }
        };
        Ok(reply)
    }

    fn list_bans(&self, as_json: bool) -> Result<String> {
        let records: Vec<_> = lock(&self.bans).records_in_force().cloned().collect();
        let rows = records.iter().map(|ban| BanRow {
            entry: ban.entry,
            since: Timestamp::from_nanos(ban.stamp.saturating_mul(1000)),
            expires: ban.expiry(),
            origin: &ban.origin,
            reason: &ban.reason,
        });
        if as_json {
            return rows.map(|row| json(&row)).collect();
        }
        let cells = rows.map(|row| {
            let until = if row.expires == Timestamp::UNKNOWN {
                "never".into()
            } else {
                clock(row.expires)
            };
            [
                row.entry.to_string(),
                clock(row.since),
                until,
                printable(row.origin).into(),
                printable(row.reason).into(),
            ]
        });
        Ok(if records.is_empty() {
            "no bans\n".into()
        } else {
            Table::new(
                "<<<<<",
                ["Bans", "since (UTC)", "expires", "origin", "reason"],
                cells,
            )
            .text(false)
        })
    }
}
