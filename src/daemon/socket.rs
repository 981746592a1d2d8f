//! The control socket: one line of JSON from `bloomgate ctl`, and one back.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};

use super::Daemon;
use crate::base::address::IpRange;
use crate::base::error::{Context, bail};
use crate::output::json_line;
use crate::output::question::Question;
use crate::{Error, Result};

/// Room for as many IPv6 ranges as there may be bans.
const MAX_REQUEST_LEN: u64 = 32 << 20;
/// The kernel may allow fewer. A client that finds the queue full waits.
const BACKLOG: i32 = 4096;

/// A process may outlive an upgrade of the `ctl` that talks to it, and the reverse. So a request
/// keeps its fields, and one that an older process would misread has no `entry`, which that refuses.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Status {
        json: bool,
    },
    Reload {
        force: bool,
        #[serde(default)]
        lists: Vec<String>,
    },
    Reopen,
    Block {
        entry: Option<IpRange>,
        #[serde(default)]
        entries: Vec<IpRange>,
        length: Option<Duration>,
        reason: String,
        force: bool,
        #[serde(default)]
        merge: bool,
    },
    Unblock {
        entry: Option<IpRange>,
        #[serde(default)]
        entries: Vec<IpRange>,
        reason: Option<String>,
        #[serde(default)]
        missing_ok: bool,
    },
    Allow {
        entries: Vec<IpRange>,
        length: Option<Duration>,
        reason: String,
    },
    Unallow {
        entries: Vec<IpRange>,
    },
    Bans {
        json: bool,
    },
    Allows {
        json: bool,
    },
    Check {
        address: IpAddr,
        json: bool,
    },
    /// As `Check`, with a packet described.
    CheckPacket {
        address: IpAddr,
        json: bool,
        question: Question,
    },
    Drops {
        json: bool,
    },
    Mitigations {
        json: bool,
    },
    Unmitigate {
        which: String,
    },
    /// The output is a [`Screen`](crate::output::screen::Screen) in JSON.
    Screen,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub output: String,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub errors: Vec<String>,
    pub nothing_matched: bool,
}

/// Sends a request to the process behind `path`, and waits until it has been carried out.
pub(crate) fn ask(path: &Path, request: &Request) -> Result<Reply> {
    let place = path.display();
    let stream = UnixStream::connect(path).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::PermissionDenied => "only its owner can use it, so try sudo",
            _ => "is monitor or enforce running with this --control? For the service, see `systemctl status bloomgate`",
        };
        Error::new(format!("{place}: {error}; {fix}"))
    })?;
    // A reload may wait for one download and then make another.
    let seconds = if matches!(request, Request::Reload { .. }) {
        1800
    } else {
        60
    };
    let timeout = Some(Duration::from_secs(seconds));
    stream
        .set_read_timeout(timeout)
        .and(stream.set_write_timeout(timeout))
        .at(&place)?;
    // Not `at`, since a closed pipe would then be taken for that of standard output.
    send(&stream, request).map_err(|error| Error::new(format!("{place}: {error}")))?;
    let reply = serde_json::from_reader(BufReader::new(&stream));
    reply.at(format_args!(
        "{place}: no answer came, so the command may or may not have been carried out"
    ))
}

fn send(to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, to);
    json_line(&mut out, message)?;
    out.flush()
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
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).at(&place)?;
        socket.listener.listen(BACKLOG).at(&place)?;
        Ok(socket)
    }

    pub fn serve(&self, daemon: &Arc<Daemon>) -> Result<()> {
        let listener = self.listener.try_clone().at(self.path.display())?;
        daemon.spawn("control socket", move |daemon| {
            daemon.serve(&listener, answer)
        })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn answer(daemon: &Arc<Daemon>, client: &Socket) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new(client.take(MAX_REQUEST_LEN)).read_until(b'\n', &mut line)?;
    let request = serde_json::from_slice(&line)
        .at("the request is cut short, or from another version of bloomgate");
    let reply = request.and_then(|request| daemon.answer(request));
    send(
        client,
        &reply.unwrap_or_else(|error| Reply {
            errors: vec![error.to_string()],
            ..Reply::default()
        }),
    )
}
