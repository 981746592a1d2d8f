//! JSON Lines that are safe to show on a terminal.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::text::is_obeyed;

/// Writes a value as one line of JSON.
pub(crate) fn json_line(output: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(
        &mut *output,
        EscapeControls,
    ))?;
    output.write_all(b"\n")
}

/// JSON asks only for ASCII's controls to be escaped. Terminals obey more than those.
struct EscapeControls;

impl Formatter for EscapeControls {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut written = 0;
        for (at, control) in text.char_indices().filter(|&(_, c)| is_obeyed(c)) {
            out.write_all(&text.as_bytes()[written..at])?;
            write!(out, "\\u{:04x}", u32::from(control))?;
            written = at + control.len_utf8();
        }
        out.write_all(&text.as_bytes()[written..])
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_are_escaped_and_read_back_the_same() {
        let text = "é\u{9b}2J \u{202e}\x7f\n.";
        let mut line = Vec::new();
        super::json_line(&mut line, &text).unwrap();
        assert_eq!(line, "\"é\\u009b2J \\u202e\\u007f\\n.\"\n".as_bytes());
        assert_eq!(serde_json::from_slice::<String>(&line).unwrap(), text);
    }
}
