//! The report's plot of traffic over time, as SVG.

use maud::{Markup, html};

use super::timeline::{Bars, steps};
use crate::Timestamp;
use crate::base::text::{grouped, scaled};
use crate::base::time::NANOS_PER_SECOND;
use crate::output::summary::flood_name;
use crate::pipeline::Flood;

const LEFT: f64 = 64.0;
const TOP: f64 = 22.0;
const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 220.0;

/// Stacked bars in packets a second, with a band behind them for each flood.
pub(super) fn traffic<'a>(
    bars: &Bars<2>,
    floods: impl Iterator<Item = &'a Flood>,
    blocked: &str,
) -> Markup {
    let span = bars.width.saturating_mul(bars.counts.len() as u64);
    let rate = |packets: u64| packets as f64 * NANOS_PER_SECOND as f64 / bars.width as f64;
    let highest = rate(
        bars.counts
            .iter()
            .map(|counts| counts[0] + counts[1])
            .max()
            .unwrap_or(1),
    );
    let power = 10f64.powf((highest / 4.0).log10().floor());
    let rate_step = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|step| step * power)
        .find(|step| 4.0 * step >= highest)
        .unwrap_or(10.0 * power);
    let x =
        |time: u64| LEFT + WIDTH * (time.saturating_sub(bars.start) as f64 / span as f64).min(1.0);
    let height = |rate: f64| HEIGHT * rate / (4.0 * rate_step);
    let time_step = steps().find(|&step| span / step < 8).unwrap_or(span);
    let label = |time: u64, step: u64| {
        let pattern = match step / NANOS_PER_SECOND {
            0 => "%H:%M:%S%.3f",
            1..3600 => "%H:%M:%S",
            3600..86_400 => "%m-%d %H:%M",
            _ => "%Y-%m-%d",
        };
        Timestamp::from_nanos(time)
            .civil()
            .map(|time| time.strftime(pattern).to_string())
            .unwrap_or_default()
    };
    let ticks = (0..=8)
        .filter_map(|tick| {
            bars.start
                .div_ceil(time_step)
                .checked_add(tick)?
                .checked_mul(time_step)
        })
        .filter(|time| time - bars.start <= span);
    let (bar_width, floor) = (WIDTH / bars.counts.len() as f64, TOP + HEIGHT);
    let px = |value: f64| format!("{value:.1}");
    html! {
        svg viewBox="0 0 990 270" role="img" aria-label="Packets a second over time" {
            @for flood in floods {
                @let from = x(flood.start.nanos().unwrap_or(0));
                @let to = x(flood.end.and_then(Timestamp::nanos).unwrap_or(u64::MAX));
                rect.flood x=(px(from)) y="4" width=(px((to - from).max(2.0))) height=(px(floor - 4.0)) {
                    title { "Flood " (flood_name(flood)) ": " (grouped(flood.packets_per_second)) " packets a second" }
                }
            }
            @for line in 0..=4 {
                @let value = rate_step * f64::from(line);
                line.grid x1=(LEFT) x2=(LEFT + WIDTH) y1=(px(floor - height(value))) y2=(px(floor - height(value))) {}
                text x=(LEFT - 8.0) y=(px(floor - height(value) + 4.0)) text-anchor="end" {
                    @if value < 10.0 { (value as f32) } @else { (scaled(value, "")) }
                }
            }
            @for (at, &[passed, stopped]) in bars.counts.iter().enumerate().filter(|(_, counts)| **counts != [0, 0]) {
                @let time = bars.start + at as u64 * bars.width;
                @let (low, high) = (height(rate(stopped)), height(rate(passed)));
                g {
                    title { (label(time, bars.width)) ": " (grouped(passed)) " passed, " (grouped(stopped)) " " (blocked) }
                    rect.blocked x=(px(x(time))) y=(px(floor - low)) width=(px(bar_width * 0.9)) height=(px(low)) {}
                    rect.passed x=(px(x(time))) y=(px(floor - low - high)) width=(px(bar_width * 0.9)) height=(px(high)) {}
                }
            }
            @for time in ticks {
                line.grid x1=(px(x(time))) x2=(px(x(time))) y1=(floor) y2=(floor + 5.0) {}
                text x=(px(x(time))) y=(floor + 20.0) text-anchor="middle" { (label(time, time_step)) }
            }
        }
    }
}
