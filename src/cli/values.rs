//! Readers of option values. clap puts the option's name before their messages.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::base::text::grouped;

/// From a millisecond to ten years, as in `30s` or `1h 30m`.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        // To humantime a capital M is months, where people mean minutes.
        _ if text.ends_with('M') => Err("write minutes as `m`, and months as `months`".into()),
        Ok(duration)
            if (Duration::from_millis(1)..=Duration::from_secs(10 * 366 * 86_400))
                .contains(&duration) =>
        {
            Ok(duration)
        }
        Ok(_) => Err("it must be from 1ms to 10years".into()),
        Err(error) => Err(format!("{error}; write it like 30s, 10m or 2h")),
    }
}

/// Nanoseconds since 1970, from a date or a time in UTC, one with an offset, or how long ago it was.
pub(super) fn time(text: &str) -> Result<u64, String> {
    let text = text.trim().trim_end_matches(" UTC");
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || {
        jiff::Timestamp::now()
            .checked_sub(duration(text.trim_end_matches(" ago")).ok()?)
            .ok()
    };
    let time = text.parse().ok().or_else(in_utc).or_else(ago);
    let time = time.ok_or("write it like 2026-05-04, \"2026-05-04 10:30\" (in UTC), 2026-05-04T10:30:00+02:00, or 7d for a week ago")?;
    Ok(time.as_nanosecond().clamp(0, (u64::MAX - 1).into()) as u64)
}

/// A whole number, which may be written like `2,000,000`, `1.5M`, `10k` or `1e10`.
pub(super) fn count(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| {
        let in_threes = text.split([',', '_']).skip(1).all(|group| group.len() == 3);
        let plain = if in_threes {
            text.replace([',', '_'], "")
        } else {
            text.into()
        };
        let scientific = plain
            .replace(['k', 'K'], "e3")
            .replace('M', "e6")
            .replace('G', "e9");
        let whole = scientific.parse::<f64>().ok().filter(|number| {
            number.fract() == 0.0 && (0.0..1e18).contains(number) && scientific.contains(['e', 'E'])
        });
        let number = plain
            .parse()
            .ok()
            .or(whole.map(|number| number as u64))
            .filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!(
                "it must be a whole number from {} to {}",
                grouped(range.start()),
                grouped(range.end())
            )
        })
    }
}

/// Bits a second, from a link's speed like `10GbE`, `2.5gbit`, `100M` or `40 Gb/s`.
pub(super) fn link_speed(text: &str) -> Result<f64, String> {
    const FORM: &str = "write a speed in bits with its unit, like 10GbE, 2.5gbit or 100mbit";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let mut letters = unit.trim().chars();
    let scale = match letters.next().map(|prefix| prefix.to_ascii_lowercase()) {
        Some('k') => 1e3,
        Some('m') => 1e6,
        Some('g') => 1e9,
        Some('t') => 1e12,
        _ => return Err(FORM.into()),
    };
    let rest = letters.as_str();
    if ["B", "B/s", "Bps"].contains(&rest) {
        return Err(format!("a capital B is bytes; {FORM}"));
    }
    let rest = rest.to_lowercase();
    if !["", "e", "b", "be", "ige", "bit", "bits", "bps"].contains(&rest.trim_end_matches("/s")) {
        return Err(FORM.into());
    }
    match number.trim().parse::<f64>().map_err(|_| FORM)? * scale {
        bits @ 1e5..=1e13 => Ok(bits),
        _ => Err("a link has from 100kbit to 10tbit".into()),
    }
}

/// A share from 0 to 1, or a percentage with its sign.
pub(super) fn share(text: &str) -> Result<f64, String> {
    let number = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.parse(),
    };
    number
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "it must be from 0 to 1, or a percentage like 2%".into())
}

pub(super) fn host_and_port(text: &str) -> Result<String, String> {
    let is_valid = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    if is_valid {
        Ok(text.into())
    } else {
        Err("write it like 127.0.0.1:9000 or [::1]:9000".into())
    }
}

pub(super) fn number(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        text.parse()
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                format!(
                    "it must be a number from {} to {}",
                    range.start(),
                    range.end()
                )
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_read_as_people_write_them() {
        let read = |text| count(1..=u64::MAX)(text).ok();
        assert_eq!(
            ["7", "2,000", "1_000", "1.5M", "10k", "1e10"].map(read),
            [7, 2000, 1000, 1_500_000, 10_000, 10_000_000_000].map(Some)
        );
        assert_eq!(
            ["0", "-1", "1,5", "1.000", "1.2345k", "k", "inf", ""].map(read),
            [None; 8]
        );
    }

    #[test]
    fn speeds_are_bits_with_a_unit() {
        let speeds = ["10GbE", "2.5gbit", "100mbit", "40 Gb/s", "1G", "25Gbps"];
        assert_eq!(
            speeds.map(link_speed),
            [10e9, 2.5e9, 100e6, 40e9, 1e9, 25e9].map(Ok)
        );
        assert!(
            ["10", "10GB", "GbE", "0G", "-1G", "10Mpps", "2,5G", "1e99G"]
                .iter()
                .all(|text| link_speed(text).is_err())
        );
    }

    #[test]
    fn durations_need_a_unit_and_a_length() {
        assert_eq!(duration("1h 30m"), Ok(Duration::from_secs(5400)));
        assert!(
            ["30", "0s", "10M", "11years"]
                .iter()
                .all(|text| duration(text).is_err())
        );
    }
}
