//! Turns the bytes of any source into a list, and checks that list.

use std::io::Read;
use std::path::PathBuf;

use super::digest::Hashing;
use super::settings::ListSettings;
use crate::Result;
use crate::base::error::{Context, bail};
use crate::base::text::counted;
use crate::list::{Action, Format, List, Rejection, Request, Shape};

/// The operator's settings for a list. They may hold a password, so they are never shown.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ListSpec {
    pub name: String,
    pub action: Action,
    pub(super) location: PathBuf,
    pub(super) settings: ListSettings,
    pub(super) geo_files: Vec<PathBuf>,
}

impl ListSpec {
    /// True if the list is the bans of a CrowdSec server, which come and go by the second.
    pub fn is_live(&self) -> bool {
        self.location
            .to_str()
            .is_some_and(|text| text.starts_with("crowdsec+") && super::is_url(text))
    }
}

/// What a version of a list must pass.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Checks {
    /// True if a list with a rejected line is refused.
    pub strict: bool,
    /// True if the reading waits neither for a line's end nor for a `Retry-After`.
    pub force: bool,
    /// A list that would take more memory than this to put in force is refused.
    pub max_memory_bytes: Option<u64>,
    /// True if the blocklists are only searched for, as by `hunt`.
    pub is_for_search: bool,
    /// True if the bytes are a copy of a version that was once in force.
    pub is_last_good: bool,
    /// True if a starting process would enforce nothing without this list, because the list lets
    /// packets through. Its last good copy is then taken even if it would be refused today, as may
    /// happen after an upgrade.
    pub is_needed_to_start: bool,
    /// True if the list gets the SHA-256 of its bytes.
    pub wants_digest: bool,
}

/// Turns the bytes of a source into its list.
pub(crate) struct ReadList<'a> {
    pub spec: &'a ListSpec,
    pub checks: Checks,
    /// The version in force.
    pub current: Option<&'a List>,
}

impl ReadList<'_> {
    pub fn request<'a>(&'a self, origin: &'a str) -> Request<'a> {
        Request {
            spec: &self.spec.settings.reading,
            is_for_search: self.checks.is_for_search && self.spec.action == Action::Block,
            max_memory_bytes: self.checks.max_memory_bytes,
            trusts_lone_address: self.checks.is_last_good
                || self
                    .shape()
                    .is_some_and(|shape| matches!(shape.format, Format::Text | Format::Json)),
            earlier_entries: self.current.map(List::entries_if_small).unwrap_or_default(),
            ..Request::new(origin, &self.spec.name, self.spec.action)
        }
    }

    fn shape(&self) -> Option<&Shape> {
        self.current?.shape.as_ref()
    }

    fn parse(&self, origin: &str, bytes: &mut dyn Read) -> Result<List> {
        if !self.checks.wants_digest {
            return List::read_as(&self.request(origin), bytes);
        }
        let mut hashing = Hashing::new(bytes);
        let mut list = List::read_as(&self.request(origin), &mut hashing)?;
        list.sha256 = Some(hashing.finish().at(origin)?);
        Ok(list)
    }

    pub fn read(&self, origin: &str, bytes: &mut dyn Read) -> Result<List> {
        let is_allowlist = self.spec.action == Action::Allow;
        let is_needed = self.checks.is_last_good && self.checks.is_needed_to_start;
        let mut list = if is_needed {
            List::read_needed(&self.request(origin), bytes)?
        } else {
            self.parse(origin, bytes)?
        };
        list.is_live = self.spec.is_live();
        // An empty version keeps the shape of the last version, so that the next version is still
        // compared with that shape.
        list.shape = list.shape.take().or_else(|| self.shape().cloned());
        if let Some(Rejection { line, text, reason }) = list.rejections().first() {
            let rejected = counted(list.rejected(), "rejected line", "rejected lines");
            if self.checks.strict && !is_needed {
                bail!(
                    "{origin}:{line}: {reason}: `{text}`; --strict refuses a list with {rejected}"
                );
            }
            if is_allowlist && !self.checks.is_last_good {
                bail!(
                    InvalidData,
                    "{origin}:{line}: {reason}: `{text}`; an allowlist with {rejected} is refused, since what it means to allow would be blocked. Correct or remove the line"
                );
            }
        }
        Ok(list)
    }
}
