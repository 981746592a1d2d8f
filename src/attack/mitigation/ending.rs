//! Ends mitigations: when their time is up, when the operator says so, or when the input ends.

use super::Mitigator;
use super::record::{Change, Mitigation};
use crate::base::address::IpRange;

const KEPT_ENDED: usize = 100;

impl Mitigator {
    pub(super) fn expire(&mut self, second: u64) {
        let now = self.latest;
        self.end(|mitigation| mitigation.expires <= now, "subsided");
        let has_rules = |target: &IpRange| {
            self.in_force
                .iter()
                .any(|mitigation| mitigation.target == *target)
        };
        self.floods.retain(|target, flood| {
            has_rules(target) || second.abs_diff(flood.last_second) < self.hold_seconds
        });
    }

    pub(super) fn end(
        &mut self,
        is_chosen: impl Fn(&Mitigation) -> bool,
        why: &'static str,
    ) -> Vec<Mitigation> {
        let mut ended = Vec::from_iter(
            self.in_force
                .extract_if(.., |mitigation| is_chosen(mitigation)),
        );
        for mitigation in &mut ended {
            self.governors.remove(&mitigation.id);
            mitigation.set_end(mitigation.expires.min(self.latest));
            self.changes
                .push((mitigation.expires, Change::End(mitigation.clone(), why)));
            self.ended.push_back(mitigation.clone());
        }
        self.ended
            .drain(..self.ended.len().saturating_sub(KEPT_ENDED));
        ended
    }

    /// Ends rules for the rest of their floods, and returns them.
    pub fn decline(&mut self, is_chosen: impl Fn(&Mitigation) -> bool) -> Vec<Mitigation> {
        let ended = self.end(is_chosen, "operator");
        for mitigation in &ended {
            if let Some(flood) = self.floods.get_mut(&mitigation.target) {
                flood.declined.push(mitigation.clone());
            }
        }
        ended
    }

    pub fn finish(&mut self) {
        self.end(|_| true, "end");
        self.floods.clear();
        self.is_finished = true;
    }
}
