//! Seeded runs of commands, reloads, failing feeds, mitigations, crashes and clock steps, against a slow model.
//!
//! What was blocked stays blocked until its own end, or until an operator or a sound new version says
//! otherwise. Nothing protected is ever blocked.

use std::collections::BTreeSet;

use super::*;
use crate::Timestamp;
use crate::policy::rules::{Rule, Rules};

const LISTS: [&str; 3] = ["bad", "worse", "good"];
const MITIGATIONS: [&str; 3] = ["drop udp sport 123", "drop udp sport 53", "drop icmp"];

/// The last acknowledged word on each entry, as the second at which it ends, and the lists.
#[derive(Default)]
struct Model {
    bans: BTreeMap<IpRange, u64>,
    allows: BTreeMap<IpRange, u64>,
    /// Every sound version that a source has had, by its text.
    sound: BTreeMap<String, Vec<IpRange>>,
    /// The text of each list in force, and the names that the operator has taken out since.
    lists: BTreeMap<&'static str, String>,
    dropped: BTreeSet<&'static str>,
    advised: Vec<Rule>,
}

impl Model {
    fn is_listed(&self, name: &str, address: IpAddr) -> bool {
        self.lists
            .get(name)
            .is_some_and(|text| self.sound[text].iter().any(|entry| entry.contains(address)))
    }

    fn blocks(&self, address: IpAddr, protected: &Protected, bans_at: u64, allows_at: u64) -> bool {
        let has_allow = |address, second| {
            self.allows
                .iter()
                .any(|(entry, &end)| entry.contains(address) && end > second)
        };
        let is_exposed = |&address: &IpAddr| {
            !self.is_listed("good", address) && !has_allow(address, u64::MAX - 1)
        };
        let is_held_back = |entry: &IpRange| {
            let mut covered = protected
                .roles
                .iter()
                .filter(|&(&own, _)| entry.contains(own) && is_exposed(&own));
            covered.any(|(_, &role)| role != Role::Server || entry.host().is_some())
        };
        let is_banned = self
            .bans
            .iter()
            .any(|(entry, &end)| entry.contains(address) && end > bans_at && !is_held_back(entry));
        (is_banned || self.is_listed("bad", address) || self.is_listed("worse", address))
            && !self.is_listed("good", address)
            && !has_allow(address, allows_at)
            && !protected.roles.contains_key(&address)
    }

    /// Takes the versions that have gone into force. Each must be sound, and only the operator removes a list.
    fn follow(&mut self, sensor: &Sensor, place: &str) {
        let in_force = sensor
            .controller
            .plan()
            .slots
            .iter()
            .filter(|slot| slot.list.is_some());
        let names = BTreeSet::from_iter(in_force.map(|slot| slot.name.as_str()));
        for name in LISTS {
            if !names.contains(name) {
                assert!(
                    self.lists.remove(name).is_none() || self.dropped.contains(name),
                    "{place}: {name} is gone"
                );
                continue;
            }
            let text = &sensor.copies[name];
            assert!(self.sound.contains_key(text), "{place}: {name} is {text:?}");
            self.lists.insert(name, text.clone());
        }
    }

    fn write_sound(&mut self, sensor: &mut Sensor, name: &'static str, entries: Vec<IpRange>) {
        let text = String::from_iter(entries.iter().map(|entry| format!("{entry}\n")));
        sensor.write(name, &text);
        self.sound.insert(text, entries);
    }
}

fn random_fault(rng: &mut fastrand::Rng) -> Content {
    let text = match rng.u8(..5) {
        0 => return Content::Unreachable,
        1 => String::new(),
        2 => format!(
            "{{\"quota\": \"exceeded\", \"client_ip\": \"{}\"}}",
            host(rng.u32(..HOSTS))
        ),
        3 => "128.0.0.0/1\n".into(),
        _ => "<html><body>Bad gateway</body></html>".into(),
    };
    Content::Text(text)
}

fn mitigations_of(sensor: &Sensor) -> Vec<Rule> {
    let rules = sensor.policy.rules().map(|tables| &tables.rules);
    rules.map_or(Vec::new(), |rules| {
        rules.all[rules.all.len() - rules.mitigations..].to_vec()
    })
}

/// With time enough, the newest advice is in force, and so is each sound version that locks nobody out.
fn check_at_rest(sensor: &mut Sensor, model: &Model, now: Now, place: &str) {
    sensor.reload(now, false);
    let advice = Mitigations {
        rules: model.advised.clone(),
        ..Mitigations::default()
    };
    let compiles = sensor.compiles;
    sensor
        .run(now, Command::Plan(Planning::Mitigate(advice)))
        .unwrap();
    sensor.finish_work(now);
    assert_eq!(
        (mitigations_of(sensor), sensor.compiles),
        (model.advised.clone(), compiles),
        "{place}"
    );
    if sensor
        .protected
        .roles
        .values()
        .all(|role| !role.refuses_lists())
    {
        for slot in &sensor.controller.plan().slots {
            let name = slot.name.as_str();
            if let Content::Text(text) = &sensor.contents[name]
                && model.sound.contains_key(text)
                && sensor.configured.contains(&name)
            {
                assert_eq!(sensor.copies.get(name), Some(text), "{place}: {name}");
            }
        }
    }
}

#[test]
fn what_was_blocked_stays_blocked_and_nothing_protected_is() {
    let mut outcomes = [0; 2];
    let mut verdicts = [0; 2];
    let mut versions = [0; 2];
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sensor = Sensor::new("a");
        let mut model = Model::default();
        let (mut now, mut latest) = (START, START);
        for name in LISTS {
            model.write_sound(&mut sensor, name, random_entries(&mut rng));
        }
        sensor.configured = LISTS.into();
        sensor.restart(now, false).unwrap();
        for step in 0..300 {
            let place = format!("seed {seed}, step {step}");
            let entries = random_entries(&mut rng);
            let name = rng.choice(LISTS).unwrap();
            let length = random_length(&mut rng);
            let end = length.map_or(u64::MAX, |length| now.end_after(length));
            let mut acknowledged = |command, book: &mut BTreeMap<_, _>, end| {
                let is_done = sensor.run(now, command).is_ok();
                outcomes[usize::from(is_done)] += 1;
                if is_done {
                    book.extend(entries.iter().map(|&entry| (entry, end)));
                }
            };
            match rng.u8(..30) {
                0..3 => acknowledged(
                    Command::Block(block(entries.clone(), length)),
                    &mut model.bans,
                    end,
                ),
                3..5 => acknowledged(
                    Command::Unblock(unblock(entries.clone())),
                    &mut model.bans,
                    0,
                ),
                5 => {
                    let allow = Allow {
                        entries: entries.clone(),
                        length,
                        reason: "test".into(),
                    };
                    acknowledged(Command::Allow(allow), &mut model.allows, end);
                }
                6..8 => acknowledged(Command::Unallow(entries.clone()), &mut model.allows, 0),
                // The journal fails, so the change is never committed.
                8 => drop(sensor.controller.handle(
                    now,
                    &sensor.protected,
                    Command::Block(block(entries, None)),
                )),
                9 => {
                    sensor.protected = Protected::default();
                    let role = rng
                        .choice([Role::Gateway, Role::SessionPeer, Role::Server])
                        .unwrap();
                    entries
                        .iter()
                        .for_each(|entry| sensor.protected.add(entry.first(), role));
                }
                10..13 => {
                    model.write_sound(&mut sensor, name, entries);
                    sensor.begin_refresh(name);
                }
                // Nothing tells a fault from a list that has no earlier version.
                13..15 if model.lists.contains_key(name) && !model.dropped.contains(name) => {
                    sensor.contents.insert(name, random_fault(&mut rng));
                    sensor.begin_refresh(name);
                }
                15 => sensor.begin_reload(now, false),
                16 => {
                    sensor.rules = Vec::from_iter(rng.bool().then_some("drop tcp dport 23"));
                    sensor.configured = LISTS.into();
                    if rng.bool() {
                        sensor.configured.retain(|&name| name != "worse");
                        model.dropped.insert("worse");
                        model.write_sound(&mut sensor, "worse", entries);
                    }
                    sensor.begin_reload(now, false);
                }
                17 => {
                    let texts = Vec::from_iter(MITIGATIONS.into_iter().filter(|_| rng.bool()));
                    model.advised = Rules::parse(&texts, Vec::new(), &[]).unwrap().all;
                    model
                        .advised
                        .iter_mut()
                        .for_each(|rule| rule.end = Some(Now(now.0 + 60 * SECOND).timestamp()));
                    let advice = Mitigations {
                        rules: model.advised.clone(),
                        ..Mitigations::default()
                    };
                    sensor
                        .run(now, Command::Plan(Planning::Mitigate(advice)))
                        .unwrap();
                }
                // A takeover, or a boot at which no address is known yet and the clock may be behind.
                18 => {
                    let protected = sensor.protected.clone();
                    if rng.bool() {
                        sensor.protected = Protected::default();
                        now.0 = latest.0 - rng.u64(..10 * SECOND);
                    }
                    sensor.restart(now, true).unwrap();
                    sensor.protected = protected;
                    model.advised.clear();
                }
                19 => now.0 += rng.u64(..40 * SECOND),
                20 => {
                    let seconds = rng.choice([-3600, -3, 3, 86_400]).unwrap();
                    let shift_micros = seconds * SECOND as i64;
                    [now, latest] =
                        [now, latest].map(|time| Now(time.0.strict_add_signed(shift_micros)));
                    let ends = model.bans.values_mut().chain(model.allows.values_mut());
                    ends.filter(|end| ![0, u64::MAX].contains(end))
                        .for_each(|end| *end = end.strict_add_signed(seconds));
                    sensor
                        .run(now, Command::StepClock { shift_micros })
                        .unwrap();
                }
                21 => check_at_rest(&mut sensor, &model, now, &place),
                _ => (0..rng.u8(1..4))
                    .for_each(|_| sensor.finish_one(now, rng.bool(), rng.u8(..8) == 0)),
            }
            latest = latest.max(now);
            sensor.run(now, Command::Tick).unwrap();
            model.follow(&sensor, &place);
            // What ended before the clock went back may or may not have returned.
            for address in (0..HOSTS).map(host) {
                let is_blocked = sensor.policy.blocks(address);
                let must =
                    model.blocks(address, &sensor.protected, latest.seconds(), now.seconds());
                let may = model.blocks(address, &sensor.protected, now.seconds(), latest.seconds());
                assert!(
                    must <= is_blocked && is_blocked <= may,
                    "{place}: {address}"
                );
                verdicts[usize::from(is_blocked)] += 1;
            }
        }
        for event in &sensor.events {
            versions[0] += u32::from(matches!(event, EventKind::ReloadFailed { .. }));
            versions[1] += u32::from(matches!(event, EventKind::Reload { .. }));
        }
    }
    let counts = [outcomes, verdicts, versions];
    assert!(
        counts.as_flattened().iter().all(|&count| count > 400),
        "{counts:?}"
    );
}

#[test]
fn a_mitigation_is_renewed_while_the_next_program_is_loaded() {
    let mut sensor = Sensor::new("a");
    sensor.restart(START, false).unwrap();
    let end_after = |seconds: i64| Some(Timestamp::new(START.seconds() as i64 + seconds, 0));
    let advise = |sensor: &mut Sensor, texts: &[&str], seconds: i64| {
        let mut rules = Rules::parse(texts, Vec::new(), &[]).unwrap().all;
        rules
            .iter_mut()
            .for_each(|rule| rule.end = end_after(seconds));
        let advice = Mitigations {
            rules,
            ..Mitigations::default()
        };
        let command = Command::Plan(Planning::Mitigate(advice));
        sensor.run(START, command).unwrap();
    };
    let ends = |sensor: &Sensor| Vec::from_iter(mitigations_of(sensor).iter().map(|rule| rule.end));
    advise(&mut sensor, &MITIGATIONS[..1], 2);
    sensor.finish_work(START);
    for seconds in [3, 4] {
        advise(&mut sensor, &MITIGATIONS[..2], seconds);
        assert!(sensor.is_busy());
        assert_eq!(ends(&sensor), [end_after(seconds)]);
    }
    sensor.finish_work(START);
    assert_eq!(ends(&sensor), [end_after(4); 2]);
}
