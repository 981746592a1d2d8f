//! Knows the binary formats in which `grep` would miss indicators, and how each becomes text.

use itertools::Itertools;

use crate::capture::is_capture;

/// The first bytes of a format, its description, and a command that prints a file of it as text.
const FORMATS: [(&[u8], &str, &str); 7] = [
    (b"\x0c\xa5", "a file of nfcapd", "nfdump -6 -r FILE"),
    (
        b"LPKSHHRH",
        "a journal of systemd",
        "journalctl --all --file FILE",
    ),
    (
        b"ElfFile\0",
        "an event log of Windows",
        "evtx_dump -o jsonl FILE",
    ),
    (
        b"SQLite format 3\0",
        "an SQLite database",
        "sqlite3 FILE .dump",
    ),
    (
        b"PAR1\x15",
        "a Parquet file",
        r#"duckdb -csv -c "FROM read_parquet('FILE')""#,
    ),
    (b"\xde\xad\xbe\xef", "a file of SiLK", "rwcut FILE"),
    (b"%PDF-", "a PDF document", "pdftotext FILE -"),
];
const GZIP_MARK: &[u8] = b"\x1f\x8b\x08";
/// About one Chinese character in four has two printable bytes, so real text hardly ever has this many different ones in a row.
const MIN_MISREAD_PAIRS: usize = 16;
/// The shortest IPv4 address fills this many pairs of bytes.
const MIN_PAIRS_OF_LINE: usize = 3;
const DNSTAP_MARK: &[u8] = b"protobuf:dnstap.Dnstap";
/// The records of logins have no mark of their own.
const LOGIN_FILES: [&str; 3] = ["wtmp", "btmp", "utmp"];

/// Why a file with this name and these first bytes can't be searched, and what to do instead.
pub(super) fn refusal(name: &str, start: &[u8]) -> Option<String> {
    if is_capture(start) {
        return Some("this is a capture, not text; search it with `bloomgate hunt`".into());
    }
    let (format, command) = binary_format(name, start)?;
    Some(format!(
        "this is {format}, not text; search it with `{command} | bloomgate grep -b LIST`"
    ))
}

fn binary_format(name: &str, start: &[u8]) -> Option<(&'static str, &'static str)> {
    if let Some(&(_, format, command)) = FORMATS.iter().find(|known| start.starts_with(known.0)) {
        return Some((format, command));
    }
    if !is_binary(start) {
        return None;
    }
    let file_name = name.rsplit(['/', ':']).next().unwrap_or(name);
    Some(if memchr::memmem::find(start, DNSTAP_MARK).is_some() {
        ("a dnstap file", "dnstap-read -p FILE")
    } else if LOGIN_FILES.iter().any(|known| file_name.starts_with(known)) {
        ("a file of logins", "utmpdump FILE")
    } else {
        ("binary data of an unknown format", "strings FILE")
    })
}

/// Text may have a few control characters. It may also have many zeros, in UTF-16 or where a log was
/// cut short under its writer, but then it has no other control characters.
fn is_binary(start: &[u8]) -> bool {
    let is_odd = |byte: &&u8| matches!(byte, 0x01..=0x08 | 0x0e..=0x1a | 0x1c..=0x1f);
    let odd = start.iter().filter(is_odd).count();
    let zeros = start.iter().filter(|&&byte| byte == 0).count();
    let is_unreadable = start.utf8_chunks().any(|chunk| !chunk.invalid().is_empty());
    let has_many_odd = 20 * odd > start.len() && (zeros > 0 || is_unreadable);
    let is_padded = odd > 0 && 4 * zeros > start.len();
    !is_utf16(start) && (has_many_odd || is_padded)
}

pub(super) fn is_utf16(start: &[u8]) -> bool {
    matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// Why a part of these lines could not be searched, if some program has added its own format to the log.
pub(super) fn foreign_part(lines: &[u8], was_utf16: bool) -> Option<&'static str> {
    if memchr::memmem::find(lines, GZIP_MARK).is_some() {
        return Some("the text has gzip data in it, which was not searched");
    }
    (was_utf16 && has_misread_ascii(lines)).then_some(
        "a part of this UTF-16 text is not UTF-16; search it with `tr -d '\\0' < FILE | tail -c +3 | bloomgate grep -b LIST`",
    )
}

/// ASCII that is read as UTF-16 gives a run of characters that each have two printable bytes. A
/// short run counts if a line's end follows it. That end is misread as a letter of an Indian
/// script. As the odd last byte of a file, it becomes the replacement character.
fn has_misread_ascii(lines: &[u8]) -> bool {
    let is_pair = |c: char| matches!(u32::from(c).to_be_bytes(), [0, 0, b' '..=b'~', b' '..=b'~']);
    let is_line_end = |c: char| matches!(u32::from(c).to_be_bytes(), [0, 0, b'\n' | b'\r', _]);
    let mut text = String::from_utf8_lossy(lines).into_owned();
    if text.ends_with(char::REPLACEMENT_CHARACTER) {
        text.pop();
        text.push('\u{0a0d}');
    }
    let mut runs = text.split_inclusive(|c| !is_pair(c));
    runs.any(|run| {
        let pairs = run.chars().filter(|&c| is_pair(c)).unique();
        let needed = match run.ends_with(is_line_end) {
            true => MIN_PAIRS_OF_LINE,
            false => MIN_MISREAD_PAIRS,
        };
        pairs.take(needed).count() == needed
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_binary_format_is_refused_with_its_own_command() {
        let login = [&[7, 0, 0, 0][..], b"pts/0", &[0; 375]].concat();
        let mut rng = fastrand::Rng::with_seed(5);
        let noise: Vec<u8> = (0..512).map(|_| rng.u8(..)).collect();
        let dnstap = b"\0\0\0\0\0\0\0\x22\0\0\0\x02\0\0\0\x01\0\0\0\x16protobuf:dnstap.Dnstap";
        for (name, start, command) in [
            ("a", &b"\x0c\xa5\x02\0"[..], "nfdump"),
            ("a", b"LPKSHHRH\0", "journalctl"),
            ("a", b"ElfFile\0", "evtx_dump"),
            ("a", b"\xd4\xc3\xb2\xa1", "bloomgate hunt"),
            ("a", dnstap, "dnstap-read"),
            ("a.tar:log/wtmp.1", &login, "utmpdump"),
            ("a", &noise, "strings"),
        ] {
            assert!(refusal(name, start).unwrap().contains(command), "{command}");
        }
    }

    #[test]
    fn even_one_short_line_of_ascii_is_noticed_in_utf16() {
        let is_noticed = |added: &[u8]| {
            let bytes = [b"\xff\xfea\0\n\0", added].concat();
            let text = std::io::read_to_string(crate::base::text::as_utf8(&bytes[..])).unwrap();
            foreign_part(text.as_bytes(), true).is_some()
        };
        for line in ["192.0.2.1", "192.0.2.10", "from bad.example"] {
            for end in ["\r\n", "\n"] {
                assert!(is_noticed(format!("{line}{end}").as_bytes()), "{line}");
            }
        }
        let chinese = "来自未知地址的登录失败了\u{fffd}\r\n".encode_utf16();
        assert!(!is_noticed(
            &chinese.flat_map(u16::to_le_bytes).collect_vec()
        ));
    }

    #[test]
    fn odd_text_is_not_refused() {
        let after_hole = [&[0; 400][..], b"a line\n"].concat();
        for start in [
            &b""[..],
            &after_hole,
            b"\x1b[1ma\x1b[0m\tb\r\n",
            b"a\0 \0l\0i\0n\0e\0",
            b"\xff\xfe\x16\x04\x43\x04\x40\x04 \0",
            b"caf\xe9 in Latin-1\n",
            b"1\x01fields\x01of\x01Hive\n",
        ] {
            assert_eq!(refusal("wtmp.txt", start), None, "{}", start.escape_ascii());
        }
    }
}
