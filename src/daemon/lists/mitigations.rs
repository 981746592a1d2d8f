//! Keeps the rules of `--mitigate` in the kernel, after the operator's.

use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::attack::mitigation::Mitigation;
use crate::base::error::bail;
use crate::base::sync::lock;
use crate::daemon::Daemon;
use crate::pipeline::EventKind;

const POLL: Duration = Duration::from_millis(20);
/// While the kernel takes no change, only the latest wait to be told.
const MAX_UNTOLD: usize = 1024;

impl Daemon {
    pub(in crate::daemon) fn watch_mitigations(self: &Arc<Self>) -> Result<()> {
        if self.settings.kernel.is_none() || self.run.mitigator().is_none() {
            return Ok(());
        }
        self.spawn("mitigations", |daemon| {
            while daemon.is_running() && daemon.pause(POLL) {
                daemon.apply_mitigations()?;
            }
            Ok(())
        })
    }

    /// A change is told only once the kernel has it.
    fn apply_mitigations(&self) -> Result<()> {
        if self
            .run
            .mitigator()
            .is_none_or(|mitigator| mitigator.changes.is_empty())
        {
            return Ok(());
        }
        let _changing = lock(&self.lists.changing_plan);
        let Some(mut mitigator) = self.run.mitigator() else {
            return Ok(());
        };
        let mut plan = self.lists.plan();
        let rules = Vec::from_iter(
            mitigator
                .in_force
                .iter()
                .map(|mitigation| mitigation.rule.clone()),
        );
        let too_many = mitigator.changes.len().saturating_sub(MAX_UNTOLD);
        mitigator.changes.drain(..too_many);
        let changes = mitigator.changes.len();
        drop(mitigator);
        if let Some(list) = plan.missing_allowlist() {
            bail!("no mitigation goes into force while the list {list} is missing");
        }
        if plan.mitigations != rules {
            plan.mitigations = rules;
            plan.check_memory()?;
            self.put_plan_in_force(plan)?;
        }
        let told = self
            .run
            .mitigator()
            .map(|mut mitigator| Vec::from_iter(mitigator.changes.drain(..changes)));
        for (_, change) in told.into_iter().flatten() {
            self.emit(EventKind::of_change(change, true));
        }
        Ok(())
    }

    /// Ends the rule with this number, or those for this target, for the rest of the flood.
    pub(in crate::daemon) fn end_mitigations(&self, which: &str) -> Result<Vec<Mitigation>> {
        let is_chosen = |mitigation: &Mitigation| {
            [mitigation.id.to_string(), mitigation.target.to_string()]
                .iter()
                .any(|name| name == which)
        };
        let ended = self
            .run
            .mitigator()
            .map(|mut mitigator| mitigator.decline(is_chosen))
            .unwrap_or_default();
        if ended.is_empty() {
            bail!(
                "no mitigation has the number or the target `{which}`; `bloomgate ctl mitigations` lists them"
            );
        }
        if self.settings.kernel.is_some() {
            self.apply_mitigations()?;
        }
        Ok(ended)
    }

    /// A program that persists would keep them for good.
    pub(in crate::daemon) fn end_all_mitigations(&self) -> Result<()> {
        match self
            .run
            .mitigator()
            .filter(|_| self.settings.kernel.is_some())
        {
            Some(mut mitigator) => mitigator.finish(),
            None => return Ok(()),
        }
        self.apply_mitigations()
    }
}
