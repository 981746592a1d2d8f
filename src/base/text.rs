//! Text from users, and numbers for people.

use std::borrow::Cow;
use std::io::{self, Read};

use crate::Timestamp;

/// Text that is kept once, however many values have it, and freed with the last of them.
#[cfg(feature = "program")]
pub(crate) type SharedText = internment::ArcIntern<String>;
/// Only the program makes bans, whose words are what is shared.
#[cfg(not(feature = "program"))]
pub(crate) type SharedText = String;

/// Reads a text file as UTF-8, whatever its compression and byte-order mark.
pub(crate) fn decoded<'a>(input: impl Read + 'a) -> io::Result<impl Read + 'a> {
    Ok(as_utf8(super::decompress::decompressed_text(input)?))
}

/// Reads a text as UTF-8, whatever its byte-order mark.
pub(crate) fn as_utf8(text: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(text)
}

/// Whether a terminal would obey a character instead of showing it.
pub(crate) fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes whatever a terminal would obey instead of showing.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_obeyed) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if is_obeyed(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// A word of a command, in quotes if a shell needs them.
pub(crate) fn for_shell(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_alphanumeric() || "=,._-/".contains(c);
    // A word that ends in a dot or a comma would seem to end a sentence.
    match word.chars().all(is_plain) && word.ends_with(char::is_alphanumeric) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', "'\\''")).into(),
    }
}

/// The start of a line, short enough for a message.
pub(crate) fn excerpt(line: &[u8]) -> String {
    const LONGEST: usize = 80;
    let line = line.trim_ascii();
    let text = String::from_utf8_lossy(&line[..line.len().min(LONGEST)]).replace('\t', " ");
    if line.len() > LONGEST {
        text + "..."
    } else {
        text
    }
}

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(number: impl ToString) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (position, digit) in digits.chars().enumerate() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 entry`, `2,000 entries`.
pub(crate) fn counted(number: u64, one: &str, many: &str) -> String {
    format!(
        "{} {}",
        grouped(number),
        if number == 1 { one } else { many }
    )
}

/// A quantity to three figures with its SI prefix, as in `12.3 MB`.
pub(crate) fn scaled(mut value: f64, unit: &str) -> String {
    let mut prefix = "";
    for larger in ["k", "M", "G", "T", "P", "E"] {
        if value >= 999.5 {
            value /= 1000.0;
            prefix = larger;
        }
    }
    let decimals = if prefix.is_empty() || value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {prefix}{unit}")
}

/// A share as a percentage that stays readable when it is tiny.
pub(crate) fn percent(share: f64) -> String {
    let value = share * 100.0;
    match value {
        _ if value.is_nan() || value == 0.0 => "0%".into(),
        ..1e-6 => format!("{value:.1e}%"),
        ..1.0 => format!("{value:.*}%", (1.0 - value.log10().floor()) as usize),
        _ => format!("{value:.1}%"),
    }
}

/// Nanoseconds in the unit that suits them.
pub(crate) fn nanoseconds(nanos: u64) -> String {
    match nanos {
        ..1_000 => format!("{nanos} ns"),
        1_000..1_000_000 => format!("{:.1} µs", nanos as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} ms", nanos as f64 / 1e6),
        _ => format!("{:.2} s", nanos as f64 / 1e9),
    }
}

/// A time to the second.
pub(crate) fn clock(time: Timestamp) -> String {
    time.civil().map_or(String::new(), |time| {
        time.strftime("%Y-%m-%d %H:%M:%S").to_string()
    })
}

/// Two times, without repeating the day, and with as many decimals as it takes to tell them apart.
pub(crate) fn period(first: Timestamp, last: Timestamp) -> String {
    let (Some(from), Some(to)) = (first.civil(), last.civil()) else {
        return "at an unknown time".into();
    };
    if first == last {
        return clock(first);
    }
    let day = if from.date() == to.date() {
        String::new()
    } else {
        format!("{} ", to.date())
    };
    let written = |time: Timestamp, decimals: usize| {
        let text = time.to_string();
        text["0000-00-00T".len()..][.."00:00:00.".len() + decimals]
            .trim_end_matches('.')
            .to_string()
    };
    let is_apart =
        |&decimals: &usize| !day.is_empty() || written(first, decimals) != written(last, decimals);
    let decimals = [0, 3, 6].into_iter().find(is_apart).unwrap_or(9);
    format!(
        "{} {} to {day}{}",
        from.date(),
        written(first, decimals),
        written(last, decimals)
    )
}

/// A length of time in its largest unit and the next, like `27d 3h`. Days are the largest unit,
/// since months and years have no fixed length.
#[cfg(feature = "program")]
pub(crate) fn age(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let (large, rest, rest_unit) = match seconds {
        ..60 => return format!("{seconds}s"),
        60..3600 => (format!("{minutes}m"), seconds % 60, 's'),
        3600..86_400 => (format!("{hours}h"), minutes % 60, 'm'),
        86_400.. => (format!("{days}d"), hours % 24, 'h'),
    };
    match rest {
        0 => large,
        _ => format!("{large} {rest}{rest_unit}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(feature = "program")]
    fn lengths_of_time_read_as_options_take_them() {
        const DAY: u64 = 86_400;
        let lengths = [0, 59, 61, 7205, DAY, 27 * DAY + 3 * 3600 + 9, 400 * DAY];
        let wanted = ["0s", "59s", "1m 1s", "2h", "1d", "27d 3h", "400d"];
        assert_eq!(lengths.map(age), wanted);
    }

    #[test]
    fn numbers_read_well() {
        assert_eq!(
            [grouped(0), grouped(999), grouped(1_234_567)],
            ["0", "999", "1,234,567"]
        );
        assert_eq!(
            [
                scaled(999.0, "B"),
                scaled(999_999.0, "B"),
                scaled(25e9, "B")
            ],
            ["999 B", "1.00 MB", "25.0 GB"]
        );
        assert_eq!(
            [percent(0.5), percent(0.000_067), percent(f64::NAN)],
            ["50.0%", "0.0067%", "0%"]
        );
    }

    #[test]
    fn the_ends_of_a_period_differ() {
        let to = |seconds, nanos| period(Timestamp::new(10, 0), Timestamp::new(seconds, nanos));
        assert_eq!(to(10, 0), "1970-01-01 00:00:10");
        assert_eq!(
            to(10, 150_000_000),
            "1970-01-01 00:00:10.000 to 00:00:10.150"
        );
        assert_eq!(to(86_410, 7), "1970-01-01 00:00:10 to 1970-01-02 00:00:10");
    }

    #[test]
    fn terminal_controls_are_shown_not_obeyed() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
