//! The answer of `bench --link`, in words.
//!
//! A link that was held is held, whatever else the machine did. A link that was missed on a busy
//! machine proves nothing, so the answer is then "not sure" and never "no".

use super::link::Answer;
use super::results::{Results, Size};
use super::words::{figure, share_of_link};
use crate::base::text::scaled;

impl Answer {
    fn is_unsure(&self) -> bool {
        !self.holds() && self.was_busy()
    }

    /// How much of the link was held.
    fn outcome(&self) -> String {
        let share = self.no_loss.median / self.link_pps;
        let reached = share_of_link(share);
        match share {
            100.0.. => "holds, with room for over 100 times the link.".into(),
            2.0.. => format!("holds, with room for {share:.1} times the link."),
            1.0.. => format!("holds, with {:.0}% to spare.", 100.0 * (share - 1.0)),
            _ if self.was_busy() => {
                format!(
                    "not sure: it handled {reached} of the link's rate with no loss, on a busy machine."
                )
            }
            _ => format!("does not hold: it handles {reached} of the link's rate with no loss."),
        }
    }

    /// What came of trying other options.
    fn advice(&self) -> Option<String> {
        let rate = |pps: u64| scaled(pps as f64, "pps");
        if let Some(other) = self.alternatives.iter().find(|other| other.holds) {
            return Some(format!(
                "It holds with {}, which reaches {} at full speed.",
                other.options,
                rate(other.pps)
            ));
        }
        if self.was_busy() {
            return None;
        }
        let best = self.alternatives.iter().max_by_key(|other| other.pps)?;
        Some(format!(
            "Nor does anything else that was tried. The fastest was {}, with {} at full speed.",
            best.options,
            rate(best.pps)
        ))
    }
}

impl Size {
    fn verdict(&self, answer: &Answer) -> String {
        let mut sentences = vec![answer.outcome()];
        if (answer.no_loss.low..answer.no_loss.high).contains(&answer.link_pps) {
            sentences.push("This is close, and some runs came out the other way.".into());
        }
        sentences.extend(answer.advice());
        if let Some(kernel) = self.kernel().filter(|_| !answer.holds()) {
            let cores = figure(answer.link_pps / 1e6 / kernel.mpps);
            sentences.push(format!(
                "Under enforce the kernel drops without waiting for this pipeline, and its program alone needs the time of {cores} cores for the link."
            ));
        }
        format!("{}: {}", self.label(), sentences.join(" "))
    }
}

impl Results {
    /// The answer in one line. `None` without a link.
    pub(super) fn headline(&self) -> Option<String> {
        let link = scaled(self.link?, "bit/s");
        let held = self.answers().filter(|(_, answer)| answer.holds()).count();
        let is_unsure = self.answers().any(|(_, answer)| answer.is_unsure());
        Some(match held {
            _ if is_unsure => {
                format!("Not sure: this machine was too busy to tell if it holds {link}")
            }
            0 => format!("No: this machine does not hold {link}"),
            _ if held == self.sizes.len() => format!("Yes: this machine holds {link} with no loss"),
            _ => format!(
                "In part: this machine holds {link} for {held} of {} frame sizes",
                self.sizes.len()
            ),
        })
    }

    /// The answer for each frame size.
    pub(super) fn verdicts(&self) -> Vec<String> {
        self.answers()
            .map(|(size, answer)| size.verdict(answer))
            .collect()
    }

    /// Says how much other programs took, if that spoiled a search.
    pub(super) fn busy_warning(&self) -> Option<String> {
        let loads = self.answers().filter_map(|(_, answer)| answer.other_load);
        let busy_loads = loads.filter(|load| load.is_busy);
        let most_cores = busy_loads.map(|load| load.cores).max_by(f64::total_cmp)?;
        Some(format!(
            "Other programs used up to {most_cores:.1} cores, so these rates are too low. Run bench again when the machine is idle."
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::bench::busy::OtherLoad;
    use crate::bench::link::Alternative;
    use crate::bench::machine::Machine;
    use crate::bench::results::{Conditions, Stage};
    use crate::bench::spread::Spread;
    use crate::bench::stages::Measured;
    use crate::pipeline::latency_histogram;

    const LINK_MPPS: f64 = 15.0;
    const PIPELINE_MPPS: u64 = 20;

    /// A frame size whose search found this rate, on a busy machine or on an idle one.
    fn size(&(no_loss_mpps, is_busy): &(f64, bool)) -> Size {
        let run = Measured {
            packets: PIPELINE_MPPS * 1_000_000,
            blocked: 0,
            seconds: 1.0,
            latency: latency_histogram(),
            lost: None,
            call_nanos: None,
        };
        let rate = Spread::of([no_loss_mpps * 1e6].into_iter());
        let failed_alternative = Alternative {
            options: "--no-flows".into(),
            pps: 1000,
            holds: false,
        };
        let answer = Answer {
            link_pps: LINK_MPPS * 1e6,
            no_loss: rate,
            partial_loss: rate,
            latencies: Vec::new(),
            alternatives: Vec::from_iter((no_loss_mpps < LINK_MPPS).then_some(failed_alternative)),
            other_load: Some(OtherLoad {
                cores: if is_busy { 1.2 } else { 0.0 },
                is_busy,
            }),
        };
        Size {
            name: "64".into(),
            mean_frame_bytes: 64.0,
            distinct_packets: 1,
            working_set_bytes: 64,
            stages: vec![Stage::new("pipeline", vec![run], 64.0)],
            answer: Some(answer),
        }
    }

    fn results(searches: &[(f64, bool)]) -> Results {
        Results {
            machine: Machine::this(),
            conditions: Conditions {
                traffic: "test traffic".into(),
                entries: 1,
                rules: 0,
                capture_threads: 1,
                workers: 1,
                offered_pps: None,
            },
            repeat: 1,
            link: Some(10e9),
            sizes: searches.iter().map(size).collect(),
            comparison: None,
            started: SystemTime::UNIX_EPOCH,
        }
    }

    /// The text, the JSON and the report.
    fn outputs(results: &Results) -> [String; 3] {
        [
            results.text(false),
            serde_json::to_string(&results.json()).unwrap(),
            String::from_utf8(results.report()).unwrap(),
        ]
    }

    #[test]
    fn every_output_starts_with_the_answer_and_a_busy_machine_gets_no_firm_no() {
        for (searches, headline) in [
            (&[(18.0, false)][..], "Yes: "),
            (&[(18.0, true)], "Yes: "),
            (&[(5.0, false)], "No: "),
            (&[(5.0, true)], "Not sure: "),
            (&[(0.0, true)], "Not sure: "),
            (&[(5.0, true), (18.0, false)], "Not sure: "),
            (&[(5.0, false), (18.0, true)], "In part: "),
        ] {
            let was_busy = searches.iter().any(|&(_, is_busy)| is_busy);
            let [text, json, report] = outputs(&results(searches));
            assert!(text.starts_with(headline), "{text}");
            assert!(
                json.starts_with(&format!(r#"{{"answer":"{headline}"#)),
                "{json}"
            );
            assert!(report.contains(&format!("<h1>{headline}")), "{report}");
            for output in [&text, &json, &report] {
                assert_eq!(
                    output.contains("used up to 1.2 cores"),
                    was_busy,
                    "{output}"
                );
            }
            let is_firm_no = ["No: ", "In part: "].contains(&headline);
            for words in ["does not hold", "Nor does anything else"] {
                assert_eq!(text.contains(words), is_firm_no, "{text}");
            }
        }
    }

    #[test]
    fn a_rate_with_no_loss_above_the_whole_pipelines_is_explained() {
        for (no_loss_mpps, is_above) in [(19.0, false), (21.0, true)] {
            for output in outputs(&results(&[(no_loss_mpps, false)])) {
                assert_eq!(output.contains("empty flow cache"), is_above, "{output}");
            }
        }
    }

    #[test]
    fn a_stage_reaches_at_most_all_of_a_link() {
        let table = size(&(18.0, false)).throughput();
        assert_eq!(table.rows[0][3..], ["100%", "100%", "53%", "33%", "13%"]);
        assert_eq!([0.999, 0.009].map(share_of_link), ["99%", "<1%"]);
    }
}
