//! The threads that read lists: one for all the files, and one for each feed, since a download may
//! take minutes.
//!
//! A reader reports what it finds, and decides nothing. It keeps each version that it has reported,
//! until the controller accepts it or releases it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};

use super::copies::Copies;
use super::message::{Message, Outcome};
use crate::base::error::{Context, bail};
use crate::base::log::note;
use crate::control::{Reading, Report, Round, SourceId, Tuning, Version};
use crate::feed::{self, Candidate, Checks, ListSource, MAX_WARNINGS, Stamp};
use crate::host::free_memory_bytes;
use crate::list::{Action, List};
use crate::pipeline::catching_panics;
use crate::policy::PolicyHandle;
use crate::{Result, Timestamp};

/// No event tells of a change behind a symbolic link or on a network file system, so files are looked at this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A file is read once it has stayed the same for this long.
const SETTLED: Duration = Duration::from_secs(1);

pub(super) enum Order {
    /// Take on this source, and read it for the first time.
    Open(SourceId, Box<ListSource>, FirstRead, Ask),
    Read(SourceId, Ask),
    /// This version is in force. The requests that wait for it end when the senders are dropped.
    Accept(SourceId, Arc<List>, Vec<Sender<Outcome>>),
    Release(SourceId),
    Close(SourceId),
    /// The settings that name this reader's sources are in force, so the reader refreshes its
    /// sources by itself from now on.
    Tune(Tuning),
    /// Remove the copies of other lists, since no start will fall back on settings that name them.
    RemoveOtherCopies,
}

/// A request to read a source.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub round: Round,
    pub tuning: Tuning,
    pub force: bool,
    /// True if a file is read even though it has not changed since the version in force.
    pub insists: bool,
}

/// How a source is read for the first time.
#[derive(Clone, Copy)]
pub(super) struct FirstRead {
    pub if_uncached: IfUncached,
    /// See [`Checks::is_needed_to_start`].
    pub is_needed_to_start: bool,
}

/// What the first reading does for a feed that has no cached copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfUncached {
    Fetch,
    /// Fetch the feed, unless its server has lately refused a request.
    FetchUnlessRefused,
    /// Fetch nothing, since the network may not be up at boot.
    Fail,
}

/// Starts a reader, which ends when the sender is dropped. The owner must never wait for a reader, so
/// the channel has no bound. It holds a few orders for each reload and for each report.
pub(super) fn start(
    name: &str,
    inbox: Sender<Message>,
    policy: PolicyHandle,
    copies: Option<Copies>,
) -> Result<Sender<Vec<Order>>> {
    let (sender, orders) = unbounded();
    let reader = Reader {
        lists: Vec::new(),
        tuning: None,
        inbox,
        policy,
        copies,
    };
    let thread = std::thread::Builder::new().name(name.into());
    thread
        .spawn(move || reader.run(&orders))
        .at("starting a thread to read lists")?;
    Ok(sender)
}

struct Reader {
    lists: Vec<Followed>,
    tuning: Option<Tuning>,
    inbox: Sender<Message>,
    policy: PolicyHandle,
    copies: Option<Copies>,
}

struct Followed {
    id: SourceId,
    source: ListSource,
    /// This is `None` once the source has been read.
    first_read: Option<FirstRead>,
    /// The request for which the source is to be read next.
    asked: Option<Ask>,
    round: Round,
    offered: Vec<Candidate>,
    /// True if the source's newest version is neither in force nor refused yet.
    is_undecided: bool,
    /// The last stamps of the source's files, and the time since which the files have had them.
    stamps: (Vec<Option<Stamp>>, Instant),
}

impl Reader {
    fn run(mut self, orders: &Receiver<Vec<Order>>) {
        loop {
            match orders.recv_timeout(self.next_wait()) {
                Ok(first) => std::iter::once(first)
                    .chain(orders.try_iter())
                    .flatten()
                    .for_each(|order| self.take(order)),
                Err(RecvTimeoutError::Timeout) => self.find_due(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
            for list in &mut self.lists {
                // A version that nobody else holds has been refused.
                list.offered
                    .retain(|candidate| Arc::strong_count(&candidate.list) > 1);
            }
            let mut due = Vec::from_iter(
                self.lists
                    .iter_mut()
                    .filter_map(|list| Some((list.asked.take()?, list))),
            );
            // Files that are due together are reported together, and so go into force together.
            let reports = feed::for_each(&mut due, |(ask, list)| {
                list.report(*ask, &self.policy, self.copies.as_ref())
            });
            if !reports.is_empty() && self.inbox.send(Message::Read(reports)).is_err() {
                return;
            }
        }
    }

    fn next_wait(&self) -> Duration {
        let wait_of = |list: &Followed| {
            let tuning = self.tuning.filter(|_| !list.is_undecided)?;
            Some(
                list.source
                    .feed()
                    .map_or(LOOK_INTERVAL, |feed| feed.next_wait(tuning.refresh)),
            )
        };
        self.lists
            .iter()
            .filter_map(wait_of)
            .min()
            .unwrap_or(Duration::MAX)
    }

    fn find_due(&mut self) {
        let Some(tuning) = self.tuning else { return };
        for list in self.lists.iter_mut().filter(|list| !list.is_undecided) {
            if list.source.feed().is_some() || list.has_settled_anew() {
                list.asked = Some(Ask {
                    round: list.round,
                    tuning,
                    force: false,
                    insists: true,
                });
            }
        }
    }

    fn take(&mut self, order: Order) {
        match order {
            Order::Open(id, source, first_read, ask) => self.lists.push(Followed {
                id,
                source: *source,
                first_read: Some(first_read),
                asked: Some(ask),
                round: ask.round,
                offered: Vec::new(),
                is_undecided: false,
                stamps: (Vec::new(), Instant::now()),
            }),
            Order::Read(id, ask) => {
                for list in with_id(&mut self.lists, id) {
                    let earlier = list.asked.unwrap_or(ask);
                    list.asked = Some(Ask {
                        force: ask.force || earlier.force,
                        insists: ask.insists || earlier.insists,
                        ..ask
                    });
                }
            }
            Order::Accept(id, version, _waiting) => {
                with_id(&mut self.lists, id)
                    .for_each(|list| list.accept(&version, self.copies.as_ref()));
            }
            Order::Release(id) => {
                with_id(&mut self.lists, id).for_each(|list| list.is_undecided = false)
            }
            Order::Close(id) => self.lists.retain(|list| list.id != id),
            Order::Tune(tuning) => self.tuning = Some(tuning),
            Order::RemoveOtherCopies => {
                if let Some(copies) = &self.copies {
                    copies.remove_all_but(self.lists.iter().map(|list| &list.source));
                }
            }
        }
    }
}

fn with_id(lists: &mut [Followed], id: SourceId) -> impl Iterator<Item = &mut Followed> {
    lists.iter_mut().filter(move |list| list.id == id)
}

impl Followed {
    /// True if the source's files have changed since they were read, and have then stayed the same
    /// for [`SETTLED`].
    fn has_settled_anew(&mut self) -> bool {
        let stamps = Vec::from_iter(self.source.files().iter().map(|file| Stamp::of(file)));
        if stamps != self.stamps.0 {
            self.stamps = (stamps, Instant::now());
        }
        self.stamps.1.elapsed() >= SETTLED && self.source.is_new_and_whole(&self.stamps.0)
    }

    fn report(&mut self, ask: Ask, policy: &PolicyHandle, copies: Option<&Copies>) -> Report {
        let checks = Checks {
            strict: ask.tuning.strict,
            force: ask.force,
            max_memory_bytes: free_memory_bytes(),
            is_needed_to_start: self.first_read.is_some_and(|it| it.is_needed_to_start),
            ..Checks::default()
        };
        self.round = ask.round;
        let mut stored = None;
        let fetched = catching_panics("list reading", || match self.first_read.take() {
            Some(first_read) => self.read_first(
                first_read.if_uncached,
                checks,
                ask.tuning,
                copies,
                &mut stored,
            ),
            None if !ask.insists && self.source.is_untouched(checks) => Ok(None),
            None => self.source.fetch(checks),
        });
        let stored = stored.map(|copy| self.offer(copy, ask.tuning, policy));
        let reading = match fetched {
            Ok(Some(candidate)) => Reading::New(self.offer(candidate, ask.tuning, policy)),
            Ok(None) => Reading::Unchanged(std::time::SystemTime::now()),
            Err(error) => Reading::Failed(error),
        };
        self.is_undecided = stored.is_some() || matches!(reading, Reading::New(_));
        Report {
            source: self.id,
            round: ask.round,
            is_forced: ask.force,
            stored,
            reading,
        }
    }

    /// Reads a source for the first time. The version that the last process had in force goes into
    /// `stored`. A version that differs from that one is returned.
    fn read_first(
        &mut self,
        if_uncached: IfUncached,
        checks: Checks,
        tuning: Tuning,
        copies: Option<&Copies>,
        stored: &mut Option<Candidate>,
    ) -> Result<Option<Candidate>> {
        let source = &mut self.source;
        if source.feed().is_some() {
            *stored = source.cached(checks);
            return match source.feed().filter(|_| if_uncached != IfUncached::Fetch) {
                _ if stored.is_some() => Ok(None),
                Some(feed) if let Some(refusal) = feed.last_refusal(tuning.refresh) => Err(refusal),
                Some(_) if if_uncached == IfUncached::Fail => {
                    bail!("{}: it has not been fetched yet", source.origin())
                }
                _ => source.fetch_first(checks).map(Some),
            };
        }
        // A file that is the same as its copy is read only once.
        if copies.is_some_and(|copies| copies.is_current(source))
            && let Ok(candidate) = source.fetch_first(checks)
            && copies.is_some_and(|copies| copies.is_current(source))
        {
            *stored = Some(candidate);
            return Ok(None);
        }
        *stored = copies.and_then(|copies| copies.read(source, checks));
        source.current = stored.as_ref().map(|copy| Arc::clone(&copy.list));
        let candidate = source.fetch_first(checks)?;
        let Some(wait) = source.wait_for_earlier_writer(&candidate) else {
            return Ok(Some(candidate));
        };
        note(format_args!(
            "{}: someone may still be writing this file, so its last good copy is used for up to 30 seconds",
            source.origin()
        ));
        // The file is read again after that wait, or as soon as it has changed and settled.
        self.stamps = (
            source.files().iter().map(|file| Stamp::of(file)).collect(),
            Instant::now() + wait,
        );
        Ok(None)
    }

    /// Prepares a version for the controller. The slow work is done here, to keep it off the
    /// owner's thread.
    fn offer(&mut self, candidate: Candidate, tuning: Tuning, policy: &PolicyHandle) -> Version {
        let list = Arc::clone(&candidate.list);
        if tuning.guards_lists || list.action() == Action::Allow {
            list.prepare_for_questions();
        }
        let earlier = self
            .source
            .current
            .as_ref()
            .filter(|earlier| !Arc::ptr_eq(earlier, &list));
        let now = Timestamp::now();
        let earlier = earlier.map(|earlier| earlier.at(now));
        let earlier = earlier.as_deref();
        let changes = earlier.map_or([list.entries(), 0], |earlier| {
            list.added_and_removed(earlier)
        });
        let now_nanos = now.nanos().unwrap_or(0);
        let newly_blocked_peers = policy.get().newly_blocked_peers(&list, earlier, now_nanos);
        let version = Version {
            list,
            origin: self.source.origin(),
            confirmed: candidate.confirmed,
            changes,
            newly_blocked_peers,
        };
        self.offered.push(candidate);
        version
    }

    fn accept(&mut self, version: &Arc<List>, copies: Option<&Copies>) {
        self.is_undecided = false;
        let Some(candidate) = self
            .offered
            .extract_if(.., |it| Arc::ptr_eq(&it.list, version))
            .next()
        else {
            return;
        };
        self.source.warn_of(version, MAX_WARNINGS);
        if let (Some(copies), Some(stamp)) = (copies, candidate.stamp) {
            copies.keep(&self.source, stamp);
        }
        self.source.accept(candidate);
    }
}
