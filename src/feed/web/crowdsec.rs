//! The bans of a CrowdSec Local API, kept current from its stream.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::Result;
use crate::base::error::Context;

pub(super) const SCHEME_PREFIX: &str = "crowdsec+";
/// As often as CrowdSec's own clients ask.
pub(super) const REFRESH: Duration = Duration::from_secs(10);
/// The stream says nothing when the longer of two decisions for an address is deleted, so every so
/// many polls ask for everything.
const POLLS_BETWEEN_STARTUPS: u32 = 30;
const MAX_REPLY_LEN: u64 = 256 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Decision {
    #[serde(default)]
    id: u64,
    scope: String,
    #[serde(rename = "type")]
    kind: String,
    value: String,
    #[serde(default)]
    scenario: String,
    #[serde(default)]
    origin: String,
}

/// Go writes an empty array as `null`, but it always writes both.
#[derive(Deserialize)]
struct Reply {
    #[serde(deserialize_with = "Option::deserialize")]
    new: Option<Vec<Decision>>,
    #[serde(default)]
    deleted: Option<Vec<Decision>>,
}

#[derive(Default)]
pub(super) struct Stream {
    /// By their addresses, since the stream has one decision for each.
    bans: BTreeMap<String, Decision>,
    /// Until all is asked for again. The server moves on whether or not its reply arrives, so this
    /// is zero from each request until its reply has been read.
    polls_left: u32,
    polls_left_if_answered: u32,
    /// The list in force has just these bans.
    is_in_force: bool,
    /// A cached copy may go into force before any reply has come.
    has_had_reply: bool,
}

/// The address of all the bans in force, for a server's `base`. Asking it changes nothing there.
pub(super) fn decisions_url(mut base: Url) -> Url {
    let path = format!(
        "{}/v1/decisions",
        base.path().trim_end_matches('/').trim_end_matches("/v1")
    );
    base.set_path(&path);
    base.query_pairs_mut()
        .append_pair("type", "ban")
        .append_pair("scopes", "ip,range");
    base
}

impl Stream {
    /// Where to send the next poll. `decisions` is what [`decisions_url`] gave.
    pub fn next_url(&mut self, decisions: &Url) -> Url {
        let polls_left = std::mem::take(&mut self.polls_left);
        self.polls_left_if_answered = polls_left.checked_sub(1).unwrap_or(POLLS_BETWEEN_STARTUPS);
        let mut url = decisions.clone();
        url.set_path(&format!("{}/stream", decisions.path()));
        let kept = decisions.query_pairs().filter(|(key, _)| key != "type");
        url.query_pairs_mut().clear().extend_pairs(kept);
        if polls_left == 0 {
            url.query_pairs_mut().append_pair("startup", "true");
        }
        url
    }

    pub fn note_accepted(&mut self) {
        self.is_in_force = self.has_had_reply;
    }

    /// Takes the reply to the last poll. Returns all the bans as a list's text, if they have changed.
    pub fn take_reply(&mut self, body: impl Read) -> Result<Option<Vec<u8>>> {
        let reply: Reply = serde_json::from_reader(BufReader::new(body.take(MAX_REPLY_LEN)))
            .map_err(|error| {
                crate::Error::new(format!(
                    "the reply is no whole stream of decisions, at its line {}",
                    error.line()
                ))
            })?;
        let is_ban = |decision: &Decision| {
            decision.kind.eq_ignore_ascii_case("ban")
                && ["ip", "range"].contains(&decision.scope.to_lowercase().as_str())
        };
        let new = reply
            .new
            .into_iter()
            .flatten()
            .filter(is_ban)
            .map(|ban| (ban.value.clone(), ban));
        self.polls_left = self.polls_left_if_answered;
        self.has_had_reply = true;
        if self.polls_left == POLLS_BETWEEN_STARTUPS {
            let all = new.collect();
            self.is_in_force &= self.bans == all;
            self.bans = all;
        } else {
            for deleted in reply.deleted.into_iter().flatten().filter(is_ban) {
                self.is_in_force &= self.bans.remove(&deleted.value).is_none();
            }
            for (address, ban) in new {
                self.is_in_force &= self.bans.get(&address) == Some(&ban);
                self.bans.insert(address, ban);
            }
        }
        if self.is_in_force {
            return Ok(None);
        }
        let mut text = if self.bans.is_empty() {
            b"[]\n".into()
        } else {
            Vec::new()
        };
        for ban in self.bans.values() {
            crate::base::json::json_line(&mut text, ban).at("writing the decisions")?;
        }
        Ok(Some(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decision(value: &str, kind: &str) -> serde_json::Value {
        serde_json::json!({"id": 1, "scope": "Ip", "type": kind, "value": value})
    }

    /// Whether the poll asked for everything, and the addresses if they changed.
    fn poll(stream: &mut Stream, reply: &str) -> (bool, Option<Vec<String>>) {
        let url = stream.next_url(&decisions_url("http://127.0.0.1:1".parse().unwrap()));
        let text = stream.take_reply(reply.as_bytes()).ok().flatten();
        stream.note_accepted();
        (
            url.as_str().contains("startup=true"),
            text.map(|_| stream.bans.keys().cloned().collect()),
        )
    }

    #[test]
    fn it_follows_changes_and_starts_again_after_a_lost_reply_and_now_and_then() {
        let reply = |new: &[_], deleted: &[_]| {
            serde_json::json!({"new": new, "deleted": deleted}).to_string()
        };
        let [a, b] = ["192.0.2.1", "192.0.2.2"].map(|address| decision(address, "ban"));
        let captcha = decision("192.0.2.2", "captcha");
        let mut stream = Stream::default();
        let only = |address: &str| Some(vec![address.to_string()]);
        assert_eq!(
            poll(&mut stream, &reply(&[&a, &captcha], &[&a])),
            (true, only("192.0.2.1"))
        );
        assert_eq!(
            poll(&mut stream, &reply(&[&b], &[&a])),
            (false, only("192.0.2.2"))
        );
        assert_eq!(poll(&mut stream, &reply(&[], &[&captcha])), (false, None));
        assert_eq!(poll(&mut stream, "{\"new\": [{\"id\": 1,"), (false, None));
        assert_eq!(poll(&mut stream, "{\"message\": \"busy\"}"), (true, None));
        assert_eq!(poll(&mut stream, &reply(&[&b], &[])), (true, None));
        let quiet = "{\"new\": null, \"deleted\": null}";
        for _ in 0..POLLS_BETWEEN_STARTUPS {
            assert_eq!(poll(&mut stream, quiet), (false, None));
        }
        assert_eq!(poll(&mut stream, quiet), (true, Some(Vec::new())));
    }
}
