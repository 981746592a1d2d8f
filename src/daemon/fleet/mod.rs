//! Shares bans with other sensors through Redis.
//!
//! For each entry the record with the latest stamp wins, on the server and in every sensor. So any
//! gap, from a lost connection to an emptied server, is healed the same way: read all of the
//! server's records, and send it those of ours that it lacks.

mod store;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use redis::{Client, RedisResult};
use store::{Received, Store};

use super::Service;
use super::status::FleetStatus;
use crate::Result;
use crate::base::address::IpRange;
use crate::base::error::bail;
use crate::base::log::{note, warn};
use crate::base::sync::lock;

const RETRY: Duration = Duration::from_millis(500);
const RECORDS_PER_CALL: usize = 500;

pub(crate) struct Fleet {
    client: Client,
    /// Entries to send. There are never more than the bans have records.
    outbox: Mutex<BTreeSet<IpRange>>,
    waker: (Sender<()>, Receiver<()>),
    status: Mutex<FleetStatus>,
    /// Why the server doesn't take our changes, though it may be giving us its own.
    send_error: Mutex<Option<String>>,
}

impl Fleet {
    /// Checks the URL, and connects to nothing yet.
    pub fn new(url: &str) -> Result<Self> {
        let Ok(client) = Client::open(url) else {
            bail!(
                "--fleet takes a URL like redis://[USER:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS"
            )
        };
        let status = FleetStatus {
            server: client.get_connection_info().addr().to_string(),
            ..FleetStatus::default()
        };
        Ok(Self {
            client,
            outbox: Mutex::default(),
            waker: bounded(1),
            status: Mutex::new(status),
            send_error: Mutex::default(),
        })
    }

    pub(super) fn share(&self, entries: impl IntoIterator<Item = IpRange>) {
        lock(&self.outbox).extend(entries);
        let _ = self.waker.0.try_send(());
    }

    pub(super) fn status(&self) -> FleetStatus {
        let status = lock(&self.status).clone();
        let error = status.error.or_else(|| lock(&self.send_error).clone());
        FleetStatus {
            connected: status.connected && error.is_none(),
            unsent: lock(&self.outbox).len(),
            error,
            ..status
        }
    }

    fn set_connection(&self, error: Option<String>) {
        let mut status = lock(&self.status);
        match &error {
            Some(error) if status.error.is_none() => warn(format_args!(
                "cut off from the fleet at {}: {error}; filtering goes on",
                status.server
            )),
            None if !status.connected => {
                note(format_args!("joined the fleet at {}", status.server))
            }
            _ => {}
        }
        (status.connected, status.error) = (error.is_none(), error);
    }
}

fn explain(error: redis::RedisError) -> String {
    if error.is_timeout() {
        "the server didn't answer in time".into()
    } else {
        error.to_string()
    }
}

impl Service {
    pub(super) fn join_fleet(self: &Arc<Self>) -> Result<()> {
        if self.fleet.is_none() {
            return Ok(());
        }
        self.spawn("fleet reader", |service| {
            while let Some(fleet) = service
                .fleet
                .as_ref()
                .filter(|_| !service.run.ending.is_stopping())
            {
                fleet.set_connection(service.follow(fleet).err().map(explain));
                service.pause(RETRY);
            }
            Ok(())
        })?;
        self.spawn("fleet writer", |service| {
            let mut store = None;
            while let Some(fleet) = service
                .fleet
                .as_ref()
                .filter(|_| !service.run.ending.is_stopping())
            {
                let _ = fleet.waker.1.recv_timeout(RETRY);
                // A connection that has lain idle may be dead, so a failure gets one try at once.
                let error = service
                    .send(fleet, &mut store)
                    .or_else(|_| service.send(fleet, &mut store))
                    .err();
                *lock(&fleet.send_error) = error.map(explain);
            }
            Ok(())
        })
    }

    fn follow(&self, fleet: &Fleet) -> RedisResult<()> {
        let mut store = Store::connect(&fleet.client)?;
        while !self.run.ending.is_stopping() {
            let (mut position, all) = store.snapshot()?;
            let theirs: HashMap<_, _> = all
                .records
                .iter()
                .map(|record| (record.entry, record.stamp))
                .collect();
            self.receive(fleet, all);
            fleet.share(
                lock(&self.bans)
                    .records()
                    .filter(|ours| {
                        theirs
                            .get(&ours.entry)
                            .is_none_or(|&stamp| stamp < ours.stamp)
                    })
                    .map(|ours| ours.entry),
            );
            drop(theirs);
            fleet.set_connection(None);
            while let Some(changes) = store.changes(&mut position)? {
                self.receive(fleet, changes);
            }
            self.pause(RETRY / 10);
        }
        Ok(())
    }

    fn receive(&self, fleet: &Fleet, received: Received) {
        lock(&fleet.status).invalid_records += received.invalid;
        self.merge_bans(received.records);
    }

    /// Empties the outbox. What can't be sent stays in it, for as long as its record is kept.
    fn send(&self, fleet: &Fleet, store: &mut Option<Store>) -> RedisResult<()> {
        loop {
            let bans = lock(&self.bans);
            let mut outbox = lock(&fleet.outbox);
            if store.is_none() {
                outbox.retain(|&entry| bans.record(entry).is_some());
            }
            let entries: Vec<_> = outbox.iter().copied().take(RECORDS_PER_CALL).collect();
            let records: Vec<_> = entries
                .iter()
                .filter_map(|&entry| bans.record(entry).cloned())
                .collect();
            drop((outbox, bans));
            if entries.is_empty() {
                return Ok(());
            }
            let mut connected = store
                .take()
                .map_or_else(|| Store::connect(&fleet.client), Ok)?;
            connected.publish(&records)?;
            *store = Some(connected);
            // An entry that changed meanwhile is still to be sent.
            let bans = lock(&self.bans);
            let mut outbox = lock(&fleet.outbox);
            for entry in entries.into_iter().filter(|&entry| {
                bans.record(entry)
                    .is_none_or(|record| records.contains(record))
            }) {
                outbox.remove(&entry);
            }
        }
    }
}
