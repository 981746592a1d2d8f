//! The host that an HTTP/1 request is for (RFC 9112): its `Host` header, and a target that names one.
//!
//! The walk takes the request in pieces, line by line. It is as lenient as servers are, and finds a
//! name as soon as its line ends. Of an unfinished line it keeps only the start and the end.

use memchr::memchr;

use super::Progress;
use super::name::Name;
use crate::names::given_up::Reason;

const MIN_METHOD_LEN: usize = 3;
const MAX_METHOD_LEN: usize = 20;
/// Of a long line, only this much of the start and of the end is kept. A name lies in the start,
/// and a request's version in the end.
const LINE_START_LEN: usize = 1024;
const LINE_END_LEN: usize = 16;
/// A request that follows a longer body is found only if it begins a segment.
const MAX_BODY_LEN: usize = 1 << 30;

#[derive(Default)]
pub(in crate::names) struct Request {
    /// The line so far, if it began in an earlier piece.
    line: Vec<u8>,
    head: Head,
}

/// What the whole lines have said so far.
#[derive(Default)]
struct Head {
    has_request_line: bool,
    has_host: bool,
    body_len: usize,
}

impl Request {
    /// True if the bytes begin with a method, and then with the start of a target.
    #[inline(always)]
    pub fn starts_in(bytes: &[u8]) -> bool {
        let (method, rest) = split_method(bytes);
        method.len() >= MIN_METHOD_LEN
            && match rest {
                [b' ', b'/' | b'*', ..]
                | [b' ', b'h', b't', b't', b'p', ..]
                | [b' ', b'f', b't', b'p', b':', ..] => true,
                [b' ', ..] => method == b"CONNECT",
                _ => false,
            }
    }

    pub fn feed(&mut self, piece: &[u8], found: &mut impl FnMut(&Name)) -> Progress {
        let mut start = 0;
        while let Some(len) = memchr(b'\n', &piece[start..]) {
            let mut line = &piece[start..start + len];
            start += len + 1;
            // A long line is always shortened, so that it reads the same however it was cut.
            if !self.line.is_empty() || len > LINE_START_LEN {
                self.keep(line);
                line = &self.line;
            }
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let taken = match self.head.has_request_line {
                false => self.head.take_request_line(line, found),
                true if line.is_empty() => Err(Progress::NextAt(start + self.head.body_len)),
                true => self.head.take_header(line, found),
            };
            if let Err(end) = taken {
                return end;
            }
            self.line.clear();
        }
        self.keep(&piece[start..]);
        match self.head.has_request_line || may_be_request_line(&self.line) {
            true => Progress::Unfinished,
            false => Progress::Foreign,
        }
    }

    /// Adds to the unfinished line, and drops the middle of a long one.
    fn keep(&mut self, bytes: &[u8]) {
        let room = LINE_START_LEN.saturating_sub(self.line.len());
        let (first, rest) = bytes.split_at(room.min(bytes.len()));
        self.line.extend_from_slice(first);
        self.line
            .extend_from_slice(&rest[rest.len().saturating_sub(LINE_END_LEN)..]);
        if self.line.len() > LINE_START_LEN + LINE_END_LEN {
            self.line
                .drain(LINE_START_LEN..self.line.len() - LINE_END_LEN);
        }
    }

    /// True if this surely is a request, and its `Host` is still to come.
    pub fn awaits_name(&self) -> bool {
        !self.head.has_host && (self.head.has_request_line || Self::starts_in(&self.line))
    }

    pub fn held_bytes(&self) -> usize {
        self.line.capacity()
    }
}

impl Head {
    fn take_request_line(
        &mut self,
        line: &[u8],
        found: &mut impl FnMut(&Name),
    ) -> Result<(), Progress> {
        let (method, rest) = split_method(line);
        let target = match rest.trim_ascii_end() {
            _ if method.len() < MIN_METHOD_LEN => return Err(Progress::Foreign),
            [
                b' ',
                target @ ..,
                b'H',
                b'T',
                b'T',
                b'P',
                b'/',
                b'1',
                b'.',
                _,
            ] => target.trim_ascii(),
            _ => return Err(Progress::Foreign),
        };
        self.has_request_line = true;
        // A proxy goes by the target, whatever the `Host` header says.
        let authority = match method {
            b"CONNECT" => Some(target),
            _ => authority_of_url(target),
        };
        authority.map_or(Ok(()), |authority| find_host(authority, found))
    }

    fn take_header(&mut self, line: &[u8], found: &mut impl FnMut(&Name)) -> Result<(), Progress> {
        if let Some(value) = after(line, b"host:") {
            if line.len() > LINE_START_LEN {
                return Err(Progress::Failed(Reason::OverLimit));
            }
            self.has_host = true;
            find_host(value.trim_ascii(), found)?;
        } else if let Some(value) = after(line, b"content-length:") {
            let text = str::from_utf8(value.trim_ascii()).unwrap_or_default();
            self.body_len = text.parse().unwrap_or(0).min(MAX_BODY_LEN);
        }
        Ok(())
    }
}

/// Splits the bytes after those that can be a method.
#[inline(always)]
fn split_method(bytes: &[u8]) -> (&[u8], &[u8]) {
    let is_of_method = |byte: &&u8| matches!(byte, b'A'..=b'Z' | b'-' | b'_');
    let method = bytes.iter().take(MAX_METHOD_LEN).take_while(is_of_method);
    bytes.split_at(method.count())
}

fn may_be_request_line(start: &[u8]) -> bool {
    match split_method(start) {
        (_, []) => true,
        (method, [next, ..]) => method.len() >= MIN_METHOD_LEN && *next == b' ',
    }
}

/// The rest of the bytes, if they begin with `prefix` in either case.
fn after<'a>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = bytes.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The host and the port of a target that is a whole URL.
fn authority_of_url(target: &[u8]) -> Option<&[u8]> {
    let schemes = ["http://", "https://", "ftp://"];
    let rest = schemes.iter().find_map(|it| after(target, it.as_bytes()))?;
    let with_user = rest.split(|byte| b"/?#".contains(byte)).next()?;
    with_user.rsplit(|&byte| byte == b'@').next()
}

fn find_host(authority: &[u8], found: &mut impl FnMut(&Name)) -> Result<(), Progress> {
    // An IPv6 address stands in brackets.
    if !authority.starts_with(b"[") {
        let len = memchr(b':', authority).unwrap_or(authority.len());
        found(&Name::from_text(&authority[..len]).map_err(Progress::Failed)?);
    }
    Ok(())
}
