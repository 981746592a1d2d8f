//! Messages about links, as rtnetlink(7) has them.

use std::io::{self, Read};
use std::iter;

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Socket, Type};

use super::linux::set_option;

/// The kernel fills a reply up to 32 KiB.
const REPLY_LEN: usize = 64 << 10;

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

pub(super) struct RouteSocket {
    socket: Socket,
    reply: Vec<u8>,
}

impl RouteSocket {
    pub fn new() -> io::Result<Self> {
        let domain = Domain::from(libc::AF_NETLINK);
        let socket = Socket::new(domain, Type::RAW, Some(libc::NETLINK_ROUTE.into()))?;
        socket.set_read_timeout(Some(super::TIMEOUT))?;
        // An error then comes with the kernel's words for it, and without a copy of the request.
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
        each: impl FnMut(LinkInfo, &[u8]),
    ) -> io::Result<()> {
        let info = LinkInfo {
            index,
            ..LinkInfo::default()
        };
        self.request(
            kind,
            flags,
            &[bytemuck::bytes_of(&info), attributes].concat(),
            each,
        )
    }

    /// As [`Self::ask`], for a request with any `body`.
    pub fn request(
        &mut self,
        kind: u16,
        flags: libc::c_int,
        body: &[u8],
        mut each: impl FnMut(LinkInfo, &[u8]),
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
                match body.split_at_checked(size_of::<LinkInfo>()) {
                    Some((info, attributes)) if kind == libc::RTM_NEWLINK => {
                        each(bytemuck::pod_read_unaligned(info), attributes);
                    }
                    _ if kind == libc::NLMSG_ERROR as u16 => return outcome_of(body),
                    _ => return Ok(()),
                }
            }
        }
    }

    /// From now on the socket is told of every change to a link. It must have made a request,
    /// which gives it an address.
    pub fn subscribe(&self) -> io::Result<()> {
        self.socket.set_read_timeout(None)?;
        set_option(
            &self.socket,
            libc::SOL_NETLINK,
            libc::NETLINK_ADD_MEMBERSHIP,
            &[libc::RTNLGRP_LINK],
        )
    }

    pub fn skip_message(&mut self) -> io::Result<()> {
        self.socket.read(&mut self.reply).map(drop)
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
