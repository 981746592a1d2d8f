//! Streams the lines of a text file, for commands that answer line by line.

use std::io::{BufRead, BufReader, Read};

use super::error::{Context, Result, bail};

const MAX_LINE_LEN: usize = 1 << 20;

/// Lines that end in LF, CRLF or CR, in any form that [`decoded`](super::text::decoded) takes.
pub(crate) struct Lines<'a> {
    name: &'a str,
    input: BufReader<Box<dyn Read + 'a>>,
    line: Vec<u8>,
    after_cr: bool,
    /// The number of the last line read.
    pub number: u64,
}

impl<'a> Lines<'a> {
    pub fn new(name: &'a str, input: impl Read + 'a) -> Result<Self> {
        let text: Box<dyn Read> = Box::new(super::text::decoded(input).at(name)?);
        Ok(Self {
            name,
            input: BufReader::with_capacity(64 << 10, text),
            line: Vec::new(),
            after_cr: false,
            number: 0,
        })
    }

    /// The next line that isn't empty. `before_waiting` is called before each read, which is the
    /// time to flush.
    pub fn next(
        &mut self,
        mut before_waiting: impl FnMut() -> Result<()>,
    ) -> Result<Option<&[u8]>> {
        self.line.clear();
        self.number += 1;
        loop {
            if self.input.buffer().is_empty() {
                before_waiting()?;
            }
            let buffer = self
                .input
                .fill_buf()
                .at(format_args!("{}:{}", self.name, self.number))?;
            if buffer.is_empty() {
                return Ok((!self.line.is_empty()).then_some(&self.line));
            }
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let len = end.unwrap_or(buffer.len());
            self.line.extend_from_slice(&buffer[..len]);
            self.after_cr = buffer.get(len) == Some(&b'\r');
            self.input.consume(len + usize::from(end.is_some()));
            if self.line.len() > MAX_LINE_LEN {
                bail!(
                    Limit,
                    "{}:{}: the line is longer than {} MiB",
                    self.name,
                    self.number,
                    MAX_LINE_LEN >> 20
                );
            }
            match end {
                Some(_) if self.line.is_empty() => self.number += 1,
                Some(_) => return Ok(Some(&self.line)),
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_end_counts_once_even_across_reads() {
        let mut lines = Lines::new(
            "x",
            b"\xef\xbb\xbfone\r".chain(&b"\ntwo\r\rthree\n\nfour"[..]),
        )
        .unwrap();
        let all: Vec<_> = std::iter::from_fn(|| {
            lines
                .next(|| Ok(()))
                .unwrap()
                .map(|line| String::from_utf8_lossy(line).into_owned())
        })
        .collect();
        assert_eq!(all, ["one", "two", "three", "four"]);
        assert_eq!(lines.number, 7);
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = Lines::new("x", std::io::repeat(b'a'))
            .unwrap()
            .next(|| Ok(()))
            .unwrap_err();
        assert_eq!(error.to_string(), "x:1: the line is longer than 1 MiB");
    }
}
