//! Sends requests to the kernel and reads its answers, as netlink(7) and rtnetlink(7) describe.

use std::io::{self, Read};
use std::iter;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Socket, Type};

use super::sys::set_option;

/// The kernel fills a reply up to 32 KiB.
const REPLY_LEN: usize = 64 << 10;
const REPLY_TIMEOUT: Duration = Duration::from_millis(100);

/// A `nlmsghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// An `ifinfomsg`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LinkInfo {
    pub family: u16,
    pub hardware: u16,
    pub index: u32,
    pub flags: u32,
    pub changed_flags: u32,
}

pub(super) struct Netlink {
    socket: Socket,
    reply: Vec<u8>,
}

impl Netlink {
    pub fn to_routing() -> io::Result<Self> {
        Self::new(libc::NETLINK_ROUTE)
    }

    pub fn new(protocol: libc::c_int) -> io::Result<Self> {
        let domain = Domain::from(libc::AF_NETLINK);
        let socket = Socket::new(domain, Type::RAW, Some(protocol.into()))?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        // With these options, an error comes with the kernel's explanation, and without a copy of
        // the request.
        for option in [libc::NETLINK_EXT_ACK, libc::NETLINK_CAP_ACK] {
            let _ = set_option(&socket, libc::SOL_NETLINK, option, &[1]);
        }
        Ok(Self {
            socket,
            reply: vec![0; REPLY_LEN],
        })
    }

    /// Sends a request about the link with `index`, and gives `each` the links of the answer.
    pub fn ask(
        &mut self,
        kind: u16,
        flags: libc::c_int,
        index: u32,
        attributes: &[u8],
        mut each: impl FnMut(LinkInfo, &[u8]),
    ) -> io::Result<()> {
        let info = LinkInfo {
            index,
            ..LinkInfo::default()
        };
        let body = [bytemuck::bytes_of(&info), attributes].concat();
        self.request(kind, flags, &body, |message| {
            if let Some((info, attributes)) = message.split_at_checked(size_of::<LinkInfo>()) {
                each(bytemuck::pod_read_unaligned(info), attributes);
            }
        })
    }

    /// Sends any request, and gives `each` the messages of the answer.
    pub fn request(
        &mut self,
        kind: u16,
        flags: libc::c_int,
        body: &[u8],
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let header = Header {
            len: (size_of::<Header>() + body.len()) as u32,
            kind,
            flags: (libc::NLM_F_REQUEST | flags) as u16,
            ..Header::zeroed()
        };
        self.socket
            .send(&[bytemuck::bytes_of(&header), body].concat())?;
        loop {
            let len = self.socket.read(&mut self.reply)?;
            let mut rest = &self.reply[..len];
            while let Some((kind, body)) = take_message(&mut rest) {
                match kind.into() {
                    libc::NLMSG_ERROR => return outcome_of(body),
                    libc::NLMSG_DONE => return Ok(()),
                    _ => each(body),
                }
            }
        }
    }

    /// Subscribes to the kernel's messages of these groups. The socket must have made a request
    /// before, since that gives it an address.
    pub fn subscribe(&self, groups: &[u32]) -> io::Result<()> {
        self.socket.set_read_timeout(None)?;
        groups.iter().try_for_each(|&group| {
            set_option(
                &self.socket,
                libc::SOL_NETLINK,
                libc::NETLINK_ADD_MEMBERSHIP,
                &[group],
            )
        })
    }

    /// Waits for a message, and discards it together with the messages that have come after it.
    pub fn skip_messages(&mut self) -> io::Result<()> {
        const MAX_SKIPPED: usize = 1000;
        self.socket.set_nonblocking(false)?;
        self.socket.read(&mut self.reply).map(drop)?;
        self.socket.set_nonblocking(true)?;
        for _ in 0..MAX_SKIPPED {
            if self.socket.read(&mut self.reply).is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn take_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let header: Header = bytemuck::pod_read_unaligned(rest.get(..size_of::<Header>())?);
    let body = rest.get(size_of::<Header>()..header.len as usize)?;
    *rest = after_padding(rest, header.len as usize);
    Some((header.kind, body))
}

/// Reads a `nlmsgerr`: a negative error number or zero, the request's header, and attributes.
fn outcome_of(body: &[u8]) -> io::Result<()> {
    const MESSAGE: u16 = 1;
    let number = body
        .first_chunk()
        .map_or(libc::EIO, |&bytes| -i32::from_ne_bytes(bytes));
    if number == 0 {
        return Ok(());
    }
    let mut details = attributes(body.get(4 + size_of::<Header>()..).unwrap_or_default());
    Err(match details.find(|&(kind, _)| kind == MESSAGE) {
        Some((_, words)) => io::Error::other(text(words)),
        None => io::Error::from_raw_os_error(number),
    })
}

/// The type and the value of each `rtattr`.
pub(super) fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let [len, kind]: [u16; 2] = bytemuck::pod_read_unaligned(rest.get(..4)?);
        let value = rest.get(4..len.into())?;
        rest = after_padding(rest, len.into());
        Some((kind & libc::NLA_TYPE_MASK as u16, value))
    })
}

/// An `rtattr`, with its padding.
pub(super) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [bytemuck::bytes_of(&[4 + value.len() as u16, kind]), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn after_padding(bytes: &[u8], len: usize) -> &[u8] {
    bytes.get(len.next_multiple_of(4)..).unwrap_or_default()
}

pub(super) fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').into()
}

pub(super) fn number(value: &[u8]) -> u32 {
    value.try_into().map_or(0, u32::from_ne_bytes)
}
