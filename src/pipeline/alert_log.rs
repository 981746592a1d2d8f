//! A line in the log for each flood, mitigation and automatic ban.

use super::EventKind;
use crate::Timestamp;
use crate::base::log::{note, warn};

const MAX_LINES_PER_MINUTE: u32 = 200;

#[derive(Default)]
pub(super) struct AlertLog {
    minute: i64,
    lines: u32,
}

impl AlertLog {
    pub fn tell(&mut self, time: Timestamp, event: &EventKind) {
        let Some(line) = event.line() else { return };
        let minute = time.seconds() / 60;
        if minute > self.minute {
            self.minute = minute;
            self.lines = 0;
        }
        self.lines = self.lines.saturating_add(1);
        if self.lines == MAX_LINES_PER_MINUTE + 1 {
            warn("further floods and bans of this minute get no line here; --events has them all");
        }
        if self.lines > MAX_LINES_PER_MINUTE {
            return;
        }
        note(line);
        if let EventKind::MitigationStart { mitigation, .. } = event
            && let Some(rule) = &mitigation.shadowed_by
        {
            warn(format_args!(
                "{rule} comes before mitigation {}, and lets the flood through",
                mitigation.id
            ));
        }
    }
}
