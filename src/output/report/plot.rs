//! Stacked bars over time, as SVG. Places across are in percent, so text keeps its size on a phone.

use itertools::Itertools;
use maud::{Markup, html};

use super::timeline::{Bars, steps};
use crate::base::text::{age, counted, grouped, scaled};
use crate::base::time::NANOS_PER_SECOND;

pub(crate) const HEIGHT: f64 = 200.0;
const GRID_LINES: u32 = 4;

/// One kind of a timeline's counts.
#[derive(Clone, Copy)]
pub(crate) struct Series<'a> {
    pub name: &'a str,
    /// Its colour's class in the style sheet.
    pub class: &'static str,
}

/// A stretch of time that is marked behind the bars.
pub(crate) struct Band {
    pub from: u64,
    pub to: u64,
    pub title: String,
}

/// An upright axis from zero to a round number.
pub(crate) struct Scale {
    step: f64,
}

impl Scale {
    pub fn up_to(highest: f64) -> Self {
        let least_step = highest / f64::from(GRID_LINES);
        let power = 10f64.powf(least_step.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|step| step * power);
        Self {
            step: steps
                .find(|&step| step >= least_step)
                .unwrap_or(10.0 * power),
        }
    }

    pub fn height_of(&self, value: f64) -> f64 {
        HEIGHT * value / (f64::from(GRID_LINES) * self.step)
    }

    pub fn grid(&self) -> Markup {
        html! {
            @for value in (0..=GRID_LINES).map(|line| self.step * f64::from(line)) {
                @let y = HEIGHT - self.height_of(value);
                line.grid x1="0" x2="100%" y1=(pixels(y)) y2=(pixels(y)) {}
                text x="-6" y=(pixels(y + 4.0)) text-anchor="end" {
                    @if value < 10.0 { (value as f32) } @else { (scaled(value, "")) }
                }
            }
        }
    }
}

pub(crate) fn legend(series: &[Series<'_>]) -> Markup {
    html! {
        p.legend { @for one in series { span { span class={ "key " (one.class) } {} (one.name) } } }
    }
}

/// Plots packets, which the caption calls `what`. The first series is at the bottom.
pub(crate) fn stacked<const N: usize>(
    bars: &Bars<N>,
    what: &str,
    series: &[Series<'_>],
    bands: &[Band],
) -> Markup {
    let seconds = bars.width / NANOS_PER_SECOND;
    // A rate from less than a second would be one that no second had, and a low one is a fraction.
    let is_rate = seconds >= 1 && highest(bars) >= 10.0 * seconds as f64;
    html! {
        (stacked_as(is_rate, bars, what, series, bands))
        (strays(bars))
    }
}

/// Tells of the packets that the bars leave out, if there are any.
pub(crate) fn strays<const N: usize>(bars: &Bars<N>) -> Markup {
    html! {
        @if bars.strays > 0 {
            p.aside { "The plot leaves out " (counted(bars.strays, "packet", "packets")) " far from the rest in time." }
        }
    }
}

/// Plots packets or bits as rates, however short the bars are. It says nothing of [`strays`].
pub(crate) fn stacked_rates<const N: usize>(
    bars: &Bars<N>,
    what: &str,
    series: &[Series<'_>],
) -> Markup {
    stacked_as(true, bars, what, series, &[])
}

fn highest<const N: usize>(bars: &Bars<N>) -> f64 {
    let totals = bars.counts.iter().map(|counts| counts.iter().sum::<u64>());
    totals.max().unwrap_or(1) as f64
}

fn stacked_as<const N: usize>(
    is_rate: bool,
    bars: &Bars<N>,
    what: &str,
    series: &[Series<'_>],
    bands: &[Band],
) -> Markup {
    let divisor = if is_rate {
        bars.width as f64 / 1e9
    } else {
        1.0
    };
    let length = match bars.width / NANOS_PER_SECOND {
        0 => format!("{} ms", bars.width / 1_000_000),
        seconds => age(seconds),
    };
    let caption = match is_rate {
        true => format!("{what} a second, averaged over each {length}"),
        false => format!("{what} in each {length}"),
    };
    let scale = Scale::up_to((highest(bars) / divisor).max(GRID_LINES.into()));
    // A few bars would fill the plot as blocks.
    let span = bars.width.saturating_mul(bars.counts.len().max(20) as u64);
    let share = |time: u64| (time.saturating_sub(bars.start) as f64 / span as f64).min(1.0);
    let bar_width = across(0.88 * bars.width as f64 / span as f64);
    let tick_step = steps().find(|&step| span / step < 6).unwrap_or(span);
    let first_tick = bars.start.div_ceil(tick_step);
    let ticks = (0..=6).filter_map(|tick| first_tick.checked_add(tick)?.checked_mul(tick_step));
    html! {
        figure {
            figcaption { (caption) ", from " (label(bars.start, "%Y-%m-%d %H:%M:%S%.f")) " UTC" }
            (legend(series))
            svg role="img" aria-label=(caption) {
                @for band in bands {
                    @let width = (share(band.to) - share(band.from)).max(0.003);
                    rect.flood x=(across(share(band.from))) width=(across(width)) height=(HEIGHT) { title { (band.title) } }
                }
                (scale.grid())
                @for (position, counts) in bars.counts.iter().enumerate().filter(|(_, counts)| **counts != [0; N]) {
                    @let time = bars.start + position as u64 * bars.width;
                    @let parts = series.iter().zip(counts).filter(|(_, count)| **count > 0).collect_vec();
                    // One packet among millions still shows.
                    @let heights = parts.iter().map(|(_, count)| scale.height_of(**count as f64 / divisor).max(1.5)).collect_vec();
                    g {
                        title { (label(time, pattern_for(bars.width))) @for (one, count) in &parts { "\n" (grouped(count)) " " (one.name) } }
                        @for (level, (one, _)) in parts.iter().enumerate() {
                            @let top = HEIGHT - heights[..=level].iter().sum::<f64>();
                            rect class=(one.class) x=(across(share(time))) y=(pixels(top)) width=(bar_width) height=(pixels(heights[level])) {}
                        }
                    }
                }
                @for time in ticks.filter(|time| time - bars.start <= span) {
                    (tick(share(time), &label(time, pattern_for(tick_step))))
                }
            }
        }
    }
}

/// A mark under the plot, at a share of its width.
pub(crate) fn tick(share: f64, label: &str) -> Markup {
    html! {
        g.tick {
            line.grid x1=(across(share)) x2=(across(share)) y1=(HEIGHT) y2=(HEIGHT + 5.0) {}
            text x=(across(share)) y=(HEIGHT + 20.0) text-anchor="middle" { (label) }
        }
    }
}

/// How to write times that are `step` apart.
fn pattern_for(step: u64) -> &'static str {
    match step / NANOS_PER_SECOND {
        0 => "%H:%M:%S%.3f",
        1..3600 => "%H:%M:%S",
        3600..86_400 => "%m-%d %H:%M",
        _ => "%Y-%m-%d",
    }
}

fn label(time: u64, pattern: &str) -> String {
    let time = jiff::Timestamp::from_nanosecond(time.into());
    time.map(|time| time.strftime(pattern).to_string())
        .unwrap_or_default()
}

pub(crate) fn across(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

pub(crate) fn pixels(value: f64) -> String {
    format!("{value:.1}")
}

#[cfg(test)]
mod tests {
    use super::super::timeline::Timeline;
    use super::*;

    #[test]
    fn a_plot_tells_of_the_packets_that_it_leaves_out() {
        let mut timeline = Timeline::<1>::new();
        timeline.add(1_000_000 * NANOS_PER_SECOND, 0, 1000);
        let plot = |timeline: &Timeline<1>| {
            let bars = timeline.bars(std::time::Duration::from_secs(60)).unwrap();
            stacked(&bars, "Packets", &[], &[]).0
        };
        assert!(!plot(&timeline).contains("leaves out"));
        timeline.add(0, 0, 2);
        assert!(plot(&timeline).contains("leaves out 2 packets"));
    }

    #[test]
    fn a_short_capture_has_labels_that_differ_and_counts_for_rates() {
        let mut timeline = Timeline::<1>::new();
        (400..550).for_each(|millis| timeline.add(millis * 1_000_000, 0, 50));
        let series = [Series {
            name: "all",
            class: "passed",
        }];
        let plot = stacked(
            &timeline.bars(std::time::Duration::ZERO).unwrap(),
            "Packets",
            &series,
            &[],
        )
        .0;
        assert!(
            [">00:00:00.400<", ">00:00:00.500<", "Packets in each 5 ms"]
                .iter()
                .all(|part| plot.contains(part)),
            "{plot}"
        );
    }
}
