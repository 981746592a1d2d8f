//! Holds the program to the names that a release's manual gave its users.
//!
//! A test collects the names that the program has now, one a line. Each line of the release's file
//! in `tests/fixtures/released/` must be among them. New names are free.

use std::collections::BTreeSet;

use serde_json::Value;

#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    pub fn add(&mut self, name: String) {
        self.0.insert(name);
    }

    /// Adds the path and the type of every field, as in `replay.lists[].name string`.
    pub fn add_json(&mut self, path: &str, value: &Value) {
        match value {
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.add_json(&format!("{path}.{name}"), field);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.add_json(&format!("{path}[]"), item);
                }
            }
            Value::String(_) => self.add(format!("{path} string")),
            Value::Number(_) => self.add(format!("{path} number")),
            Value::Bool(_) => self.add(format!("{path} boolean")),
            Value::Null => self.add(format!("{path} null")),
        }
    }

    /// Adds the fields of each kind of event.
    pub fn add_events(&mut self, events: &[Value]) {
        for event in events {
            self.add_json(
                &format!("event {}", event["event"].as_str().unwrap()),
                event,
            );
        }
    }

    #[track_caller]
    pub fn assert_includes(&self, released: &str) {
        let missing: Vec<_> = released
            .lines()
            .filter(|&name| !self.0.contains(name))
            .collect();
        assert!(
            released.lines().count() > 0 && missing.is_empty(),
            "released, and now missing: {missing:#?}"
        );
    }
}
