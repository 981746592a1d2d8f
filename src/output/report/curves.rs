//! Curves with a range at each point, on an upright axis in powers of ten, as SVG.

use itertools::Itertools;
use maud::{Markup, html};

use super::plot::{HEIGHT, Series, across, legend, pixels, tick};

pub(crate) struct Curve<'a> {
    pub series: Series<'a>,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy)]
pub(crate) struct Point {
    /// As a share of the plot's width.
    pub place: f64,
    pub value: f64,
    pub range: [f64; 2],
}

/// `ticks` are places with their labels, and `write` words a value. Zeros can't be shown.
pub(crate) fn curves(
    caption: &str,
    curves: &[Curve<'_>],
    ticks: &[(f64, String)],
    write: impl Fn(f64) -> String,
) -> Markup {
    let values = curves
        .iter()
        .flat_map(|curve| &curve.points)
        .flat_map(|point| [point.value, point.range[0], point.range[1]]);
    let Some((lowest, highest)) = values.filter(|&value| value > 0.0).minmax().into_option() else {
        return html! {};
    };
    let bottom = lowest.log10().floor();
    let top = highest.log10().ceil().max(bottom + 1.0);
    let y = |value: f64| HEIGHT * (top - value.log10().max(bottom)) / (top - bottom);
    html! {
        figure {
            figcaption { (caption) }
            (legend(&curves.iter().map(|curve| curve.series).collect_vec()))
            svg.curves role="img" aria-label=(caption) {
                @for value in (bottom as i32..=top as i32).map(|power| 10f64.powi(power)) {
                    line.grid x1="0" x2="100%" y1=(pixels(y(value))) y2=(pixels(y(value))) {}
                    text x="-6" y=(pixels(y(value) + 4.0)) text-anchor="end" { (write(value)) }
                }
                @for curve in curves {
                    @let points = curve.points.iter().filter(|point| point.value > 0.0).collect_vec();
                    g class=(curve.series.class) {
                        @for (from, to) in points.iter().tuple_windows() {
                            line.stroke x1=(across(from.place)) y1=(pixels(y(from.value))) x2=(across(to.place)) y2=(pixels(y(to.value))) {}
                        }
                        @for point in points {
                            @let x = across(point.place);
                            line.stroke.range x1=(x) x2=(x) y1=(pixels(y(point.range[0]))) y2=(pixels(y(point.range[1]))) {}
                            circle cx=(x) cy=(pixels(y(point.value))) r="3" { title { (curve.series.name) ": " (write(point.value)) } }
                        }
                    }
                }
                @for (place, label) in ticks { (tick(*place, label)) }
            }
        }
    }
}
