//! What a run has counted. Serialized, this is what `--json` prints.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::top_names::RankedName;
use super::{Flood, RuleCount};
use crate::attack::mitigation::{Mitigation, Mitigator};

use crate::Timestamp;
use crate::base::ranking::Ranked;
use crate::flow::RankedPort;
use crate::list::Action;
use crate::names::GivenUp;
use crate::policy::rules::Overflows;

/// What a run has counted.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The number of frames, whatever their verdicts.
    pub packets: u64,
    /// The sum of the frames' lengths on the wire.
    pub bytes: u64,
    /// The frames by verdict. These counts add up to `packets`.
    pub verdicts: Verdicts,
    pub(crate) blocked_bytes: u64,
    pub(crate) undecoded_reasons: BTreeMap<&'static str, u64>,
    /// The counts of each list, in the policy's order.
    pub lists: Vec<ListSummary>,
    pub(crate) rules: Vec<RuleSummary>,
    /// This is present if rules keep buckets or exchanges.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) overflows: Option<Overflows>,
    /// This is present under `enforce`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) drops_left_out: Option<DropsLeftOut>,
    pub(crate) banned_packets: u64,
    /// The blocked packets that the kernel dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dropped_packets: Option<u64>,
    /// The Bloom filter in front of the lists.
    pub filter: FilterSummary,
    /// The flow cache's counts, which are all zero in a run without flows.
    pub flows: FlowSummary,
    /// What went uncounted.
    pub lost: Lost,
    pub(crate) outputs: Vec<OutputSummary>,
    /// The time from reading a batch to its verdicts.
    pub latency_ns: Latency,
    /// There is one hit for each pair of a listed name and a host, and another after each quiet
    /// time.
    pub(crate) name_hits: u64,
    pub(crate) names_given_up: GivenUp,
    pub(crate) top: Top,
    pub(crate) floods: Floods,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mitigations: Option<Mitigations>,
    pub(crate) hits_left_out: u64,
    pub(crate) first_packet: Timestamp,
    pub(crate) last_packet: Timestamp,
    /// How long the run has taken.
    pub(crate) seconds: f64,
    #[serde(skip)]
    pub(crate) latency: Histogram<u64>,
}

/// The rules of `--mitigate`.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Mitigations {
    pub started: u64,
    /// The number of rules for which there was no room.
    pub refused: u64,
    pub active: Vec<Mitigation>,
    /// The mitigations that ended last.
    pub ended: Vec<Mitigation>,
}

impl Mitigations {
    pub(super) fn of(mitigator: &Mitigator) -> Self {
        Self {
            started: mitigator.started,
            refused: mitigator.refused,
            active: mitigator.in_force.clone(),
            ended: mitigator.ended.clone().into(),
        }
    }
}

/// Packets by verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verdicts {
    /// See [`Verdict::Passed`](crate::policy::Verdict::Passed).
    pub passed: u64,
    /// See [`Verdict::Blocked`](crate::policy::Verdict::Blocked).
    pub blocked: u64,
    /// See [`Verdict::NotIp`](crate::policy::Verdict::NotIp).
    pub not_ip: u64,
    /// See [`Verdict::Undecoded`](crate::policy::Verdict::Undecoded).
    pub undecoded: u64,
}

/// One list's part in a run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ListSummary {
    /// The list's name.
    pub name: String,
    /// What the list does.
    pub action: Action,
    /// The number of the list's entries.
    pub entries: u64,
    /// The number of the list's rejected lines.
    pub rejected: u64,
    /// Descriptions of what may have been misread.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) doubts: Vec<String>,
    /// The packets that the list blocked. A packet counts for every list that blocks it.
    pub blocked_packets: u64,
    /// The blocked packets that no other list blocked.
    pub only_packets: u64,
    /// The blocked packets that the kernel dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dropped_packets: Option<u64>,
    /// In a live run, how long ago the list's source was last known to match the version in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) age_seconds: Option<u64>,
    /// In a live run, why the last reload left the list as it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reload_error: Option<String>,
}

/// One rule's part in a run.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct RuleSummary {
    pub rule: String,
    #[serde(flatten)]
    pub count: RuleCount,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_packets: Option<u64>,
}

/// The dropped packets of which no evidence was kept, because of a limit.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(crate) struct DropsLeftOut {
    /// The packets that are in no row of `--drops`.
    pub rows: u64,
    /// The packets that are not in `--write-blocked`.
    pub frames: u64,
}

/// The size of the Bloom filter, and how well it did.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct FilterSummary {
    /// The filter's size.
    pub bytes: u64,
    /// Lookups that the filter let through and the exact table then cleared.
    pub false_positives: u64,
    /// The false positives as a share of the lookups of addresses that aren't blocked.
    pub false_positive_rate: f64,
}

/// The work of the flow cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FlowSummary {
    /// Finished flow records.
    pub records: u64,
    /// Packets that were looked up in the cache.
    pub lookups: u64,
    /// Packets that needed no lookup, because the filter of recent flows showed them to be the
    /// first of their flow.
    pub lookups_skipped: u64,
    /// Records that ended because the cache was full.
    pub cut_short: u64,
    /// Flows still in the cache.
    pub(crate) open: u64,
}

/// What was shed or dropped to keep up with live traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Lost {
    /// Packets that the source lost, which got no verdict.
    pub kernel: u64,
    /// Packets that got a verdict and are in no flow.
    pub analysis: u64,
    /// Packets missing from flood counts and `hit` events.
    pub(crate) alerts: u64,
    /// Rows and events that an output didn't take.
    pub(crate) output: u64,
}

/// Percentiles in nanoseconds, to within 1%.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    pub p50: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The longest.
    pub max: u64,
}

impl Latency {
    pub(crate) fn of(histogram: &Histogram<u64>) -> Self {
        let [p50, p99, p999] =
            [0.5, 0.99, 0.999].map(|quantile| histogram.value_at_quantile(quantile));
        Self {
            p50,
            p99,
            p999,
            max: histogram.max(),
        }
    }
}

/// The rankings. Blocked addresses are ranked by packets, and listed names by hits. The others are
/// ranked by the bytes of finished flows.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Top {
    pub blocked: Vec<Ranked<IpAddr>>,
    pub names: Vec<RankedName>,
    pub sources: Vec<Ranked<IpAddr>>,
    pub targets: Vec<Ranked<IpAddr>>,
    pub ports: Vec<RankedPort>,
}

/// The state of one sink.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct OutputSummary {
    pub name: String,
    /// `on`, `stalled` or `off`.
    pub state: &'static str,
    /// The rows and events that the sink didn't take, or lost afterwards.
    pub lost: u64,
    /// Why the sink is off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The floods of a run.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub(crate) struct Floods {
    pub episodes: u64,
    pub active: u64,
    /// Packets beyond the rate up to which floods are counted in full.
    pub uncounted_packets: u64,
    /// True if the time of a replay went back so far that a flood may be missed or split.
    pub out_of_order: bool,
    pub latest: VecDeque<Flood>,
}
