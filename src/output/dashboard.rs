//! The full-screen view of a live run.

use std::io;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::Line;
use ratatui::widgets::{
    self, Axis, Block, Borders, Chart, Dataset, GraphType, Paragraph, Row, Wrap,
};
use ratatui::{DefaultTerminal, Frame};

use super::rates::{HISTORY_SECONDS, Rates};
use super::summary::View;
use super::table::Table;
use crate::base::text::{age, counted, grouped, nanoseconds, printable, scaled};
use crate::output::console::{Hold, Input};

/// Has the terminal until it is dropped.
pub(crate) struct Dashboard {
    terminal: DefaultTerminal,
    title: String,
    messages: Hold,
}

impl Dashboard {
    pub fn open(title: &str) -> io::Result<Self> {
        Ok(Self {
            terminal: ratatui::try_init()?,
            title: printable(title).into(),
            messages: Hold::new(),
        })
    }

    pub fn input(&self, timeout: Duration) -> io::Result<Input> {
        Ok(match event::poll(timeout)?.then(event::read).transpose()? {
            Some(Event::Key(key))
                if matches!(
                    (key.code, key.modifiers),
                    (KeyCode::Char('q') | KeyCode::Esc, _)
                        | (KeyCode::Char('c'), KeyModifiers::CONTROL)
                ) =>
            {
                Input::Quit
            }
            Some(Event::Resize(..)) => Input::Resized,
            _ => Input::Nothing,
        })
    }

    /// `facts` are further lines for the foot.
    pub fn draw(
        &mut self,
        view: View<'_>,
        rates: &Rates,
        facts: Vec<(&'static str, String)>,
    ) -> io::Result<()> {
        let message = self.messages.latest();
        self.terminal
            .draw(|frame| draw(frame, &self.title, view, rates, facts, message))
            .map(drop)
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

fn draw(
    frame: &mut Frame<'_>,
    title: &str,
    view: View<'_>,
    rates: &Rates,
    more_facts: Vec<(&'static str, String)>,
    message: Option<String>,
) {
    let summary = view.summary;
    let latency = summary.latency_ns;
    let [p50, p99, p999, max] =
        [latency.p50, latency.p99, latency.p999, latency.max].map(nanoseconds);
    let mut facts: Vec<_> = view
        .facts()
        .into_iter()
        .filter(|(name, _)| ["Flows", "Lost", "Output"].contains(name))
        .collect();
    facts.push((
        "Latency",
        format!("p50 {p50}, p99 {p99}, p99.9 {p999}, max {max}"),
    ));
    facts.extend(
        more_facts
            .into_iter()
            .take(3)
            .chain(message.map(|message| ("Log", message))),
    );

    let floods = view.floods(if frame.area().height < 36 { 2 } else { 6 });
    let floods_height = if floods.rows.is_empty() {
        0
    } else {
        floods.rows.len() as u16 + 2
    };
    let facts: Vec<_> = facts
        .into_iter()
        .map(|(name, fact)| Line::from(vec![format!("{name:8}").bold(), fact.into()]))
        .collect();
    // A cut number would read as a smaller one, so a long fact gets a second row.
    let long_facts = facts
        .iter()
        .filter(|line| line.width() > frame.area().width.into())
        .count();
    let rows = [
        Constraint::Length(3),
        Constraint::Fill(1),
        Constraint::Fill(1),
        Constraint::Length(floods_height),
        Constraint::Length((facts.len() + long_facts) as u16 + 1),
    ];
    let [head, plot, tables, flood_area, foot] = Layout::vertical(rows).areas(frame.area());

    let totals = format!(
        "{}, {} {}",
        counted(summary.packets, "packet", "packets"),
        view.blocked(),
        grouped(summary.verdicts.blocked)
    );
    let head_lines = [
        Line::from(vec![
            title.bold(),
            format!("  up {}  ", age(summary.seconds as u64)).into(),
            "q quits".dim(),
        ]),
        Line::from(vec!["Now     ".bold(), rates.latest(view).into()]),
        Line::from(vec!["In all  ".bold(), totals.into()]),
    ];
    frame.render_widget(Paragraph::new(head_lines.to_vec()), head);
    draw_rates(frame, plot, view, rates);

    // Each table with the columns that matter most, for a narrow screen.
    let mut shown = vec![
        (view.lists(), vec![0, 1, 3]),
        (view.top_blocked(usize::MAX), vec![0, 1]),
    ];
    if tables.width >= 120 && view.options.flows {
        shown.push((view.top_sources(usize::MAX), vec![0, 2]));
    }
    let areas = Layout::horizontal(vec![Constraint::Fill(1); shown.len()])
        .spacing(2)
        .split(tables);
    shown
        .iter()
        .zip(areas.iter())
        .for_each(|((table, columns), &area)| draw_table(frame, area, table, columns));
    draw_table(frame, flood_area, &floods, &[0, 1, 3, 4]);

    frame.render_widget(
        Paragraph::new(facts)
            .wrap(Wrap { trim: false })
            .block(Block::new().borders(Borders::TOP)),
        foot,
    );
}

fn draw_rates(frame: &mut Frame<'_>, area: Rect, view: View<'_>, rates: &Rates) {
    let now = view.summary.seconds;
    let span = now.clamp(30.0, HISTORY_SECONDS as f64);
    let [all, blocked] = [1, 2].map(|at| {
        rates
            .history
            .iter()
            .map(|rate| (rate[0] - now, rate[at]))
            .collect::<Vec<_>>()
    });
    let top = all.iter().map(|point| point.1).fold(10.0, f64::max);
    let line = |points, colour: Color| {
        Dataset::default()
            .marker(Marker::Braille)
            .graph_type(GraphType::Line)
            .fg(colour)
            .data(points)
    };
    let title = Line::from(vec![
        format!("Packets a second, last {span:.0}s: ").bold(),
        "all".cyan(),
        ", ".into(),
        view.blocked().red(),
        " ".into(),
    ]);
    let chart = Chart::new(vec![line(&all, Color::Cyan), line(&blocked, Color::Red)])
        .block(Block::new().borders(Borders::TOP).title(title))
        .x_axis(Axis::default().bounds([-span, 0.0]))
        .y_axis(
            Axis::default()
                .bounds([0.0, top])
                .labels(["0".into(), format!("{:6}", scaled(top, ""))]),
        );
    frame.render_widget(chart, area);
}

fn draw_table(frame: &mut Frame<'_>, area: Rect, table: &Table, columns: &[usize]) {
    let row = |cells: &[String]| {
        Row::new(columns.iter().map(|&at| {
            if table.is_right_aligned(at) {
                Line::from(cells[at].clone()).right_aligned()
            } else {
                Line::from(cells[at].clone())
            }
        }))
    };
    let widths = columns.iter().map(|&at| match table.is_right_aligned(at) {
        true => Constraint::Length(
            table
                .rows
                .iter()
                .chain([&table.heading])
                .map(|row| row[at].len())
                .max()
                .unwrap_or(0) as u16,
        ),
        false => Constraint::Fill(1),
    });
    let widget = widgets::Table::new(table.rows.iter().map(|cells| row(cells)), widths)
        .header(row(&table.heading).bold());
    frame.render_widget(
        widget
            .column_spacing(2)
            .block(Block::new().borders(Borders::TOP)),
        area,
    );
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::capture::CaptureFiles;
    use crate::pipeline::{self, Options};
    use crate::policy::Policy;

    #[test]
    fn large_counts_are_whole_at_80_by_24() {
        let policy = Policy::new([]).unwrap();
        let mut summary = pipeline::run(&policy, CaptureFiles::new(), &Options::default()).unwrap();
        (summary.packets, summary.verdicts.blocked) = (9_000_000_000_001, 8_000_000_000_002);
        summary.lost.kernel = 7_000_000_003;
        (
            summary.lost.analysis,
            summary.lost.alerts,
            summary.lost.output,
        ) = (6_000_000_004, 5_000_000_005, 4_000_006);
        let view = View {
            summary: &summary,
            policy: &policy,
            options: &Options {
                clock: pipeline::Clock::System,
                ..Options::default()
            },
        };

        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        terminal
            .draw(|frame| draw(frame, "title", view, &Rates::default(), Vec::new(), None))
            .unwrap();
        let screen = terminal.backend().to_string();
        for text in [
            "9,000,000,000,001",
            "8,000,000,000,002",
            "7,000,000,003",
            "5,000,000,005",
            "4,000,006",
            "p99.9",
        ] {
            assert!(screen.contains(text), "{text} is not in\n{screen}");
        }
    }
}
