//! What the user says of a list: its name, its action, and the spec by which its file is read.

use std::fmt;

use serde::de::value::{Error as NameError, StrDeserializer};
use serde::{Deserialize, Serialize};

use crate::base::address::IpRange;
use crate::base::cpu::Isa;
use crate::base::error::{Context, bail};
use crate::{Result, Timestamp};

/// What a list does to its addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// The list blocks its addresses, unless an allowlist has them.
    Block,
    /// The list's addresses are never blocked.
    Allow,
    /// The list does nothing by itself. Rules can name it, and answers show it.
    Label,
}

/// What a list is read as. The setting `format` and `lists --json` use the same names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Plain,
    Text,
    Table,
    Yaml,
    Json,
    Prose,
    Registry,
    P2p,
    Misp,
    Stix,
    Crowdsec,
    Iptables,
    Ipset,
    Nft,
    Pf,
    Mikrotik,
    Cisco,
    Firewalld,
    Netsh,
    Suricata,
    Nginx,
    Apache,
    Postfix,
    #[serde(rename = "hosts.deny")]
    HostsDeny,
    Hosts,
    Adblock,
    Dnsmasq,
    Unbound,
    Rpz,
    Zeek,
    #[serde(skip_deserializing)]
    Mmdb,
}

impl Format {
    /// True if the format is one of those in `formats/names/`.
    pub(super) fn is_for_names(self) -> bool {
        matches!(
            self,
            Self::Hosts | Self::Adblock | Self::Dnsmasq | Self::Unbound | Self::Rpz | Self::Zeek
        )
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// All that a reader needs to know beside the list's bytes.
#[derive(Clone)]
pub(crate) struct Request<'a> {
    /// The name of the input in messages.
    pub origin: &'a str,
    pub name: &'a str,
    pub action: Action,
    pub spec: &'a Spec,
    /// A list that needs more memory than this is refused.
    pub max_memory_bytes: Option<u64>,
    /// True if the addresses are only searched for. A file that could mean two things then gives
    /// all its addresses.
    pub is_for_search: bool,
    /// True if the list will be compared with the wording or the JSON path of an earlier version. A
    /// single address is then not taken for an error message.
    pub trusts_lone_address: bool,
    /// The entries of the version in force, if that is small. A single one of these is not taken
    /// for an error message either.
    pub earlier_entries: Vec<IpRange>,
    /// The time by which indicators start and end.
    pub now: Timestamp,
    pub max_entries: usize,
    pub isa: Isa,
}

impl<'a> Request<'a> {
    pub fn new(origin: &'a str, name: &'a str, action: Action) -> Self {
        Self {
            origin,
            name,
            action,
            spec: Spec::NONE,
            max_memory_bytes: None,
            is_for_search: false,
            trusts_lone_address: false,
            earlier_entries: Vec::new(),
            now: Timestamp::now(),
            max_entries: MAX_ENTRIES,
            isa: Isa::best(),
        }
    }

    /// The words that give this list a setting, ready for a shell or for the configuration file.
    pub(super) fn option(&self, setting: &str) -> String {
        let setting = format!("{}.{setting}", self.name);
        if self.spec.is_in_config_file {
            // A string of JSON is also a string of TOML.
            return format!("{} in the key `set`", serde_json::Value::from(setting));
        }
        format!("--set {}", crate::base::text::for_shell(&setting))
    }
}

pub(crate) const MAX_NAME_LEN: usize = 200;

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '.' | '_' | '-')
}

pub(crate) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&name.chars().count()) && name.chars().all(is_name_char)
}

const MAX_ENTRIES: usize = 50_000_000;
/// The reader of JSON keeps a bit for each condition with every entry.
pub(super) const MAX_CONDITIONS: usize = 8;

/// The settings `format`, `field`, `where` and `member`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Spec {
    /// If this is `None`, the format is detected.
    pub(super) format: Option<Format>,
    /// The places to take entries from. If there are none, the format decides.
    pub(super) fields: Vec<String>,
    /// A row or an object counts only if all these conditions hold.
    pub(super) conditions: Vec<Condition>,
    /// The file to read from a zip archive.
    pub member: Option<String>,
    /// True if the settings are kept in a configuration file. Advice then names its key.
    pub is_in_config_file: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Condition {
    pub field: String,
    values: Vec<String>,
}

/// How the two parts of a field such as `start-end` make one entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pairing {
    /// `A-B`: a first and a last address.
    Range,
    /// `A/B`: an address, and a prefix length or a mask.
    Prefix,
    /// `A/B` in a table whose column B has the numbers of addresses.
    Size,
}

impl Spec {
    pub const NONE: &Self = &Self {
        format: None,
        fields: Vec::new(),
        conditions: Vec::new(),
        member: None,
        is_in_config_file: false,
    };

    /// Takes the value of a `format` setting.
    pub fn set_format(&mut self, name: &str) -> Result<()> {
        let name = name.trim().to_lowercase();
        let format = Format::deserialize(StrDeserializer::<NameError>::new(&name));
        self.format = Some(format.at("there is no such format")?);
        Ok(())
    }

    /// Takes the value of a `field` setting.
    pub fn add_fields(&mut self, text: &str) -> Result<()> {
        for field in text.split(',').map(str::trim) {
            if field.is_empty() {
                bail!(
                    "`field` takes a column's name or number, or a JSON path; or several, with commas"
                );
            }
            self.fields.push(field.into());
        }
        Ok(())
    }

    /// Takes the value of a `where` setting.
    pub fn add_condition(&mut self, text: &str) -> Result<()> {
        let Some((field, values)) = text.split_once('=').filter(|(field, _)| !field.is_empty())
        else {
            bail!("`where` takes FIELD=VALUE, or FIELD=VALUE,VALUE for any of several");
        };
        if self.conditions.len() == MAX_CONDITIONS {
            bail!("a list takes at most {MAX_CONDITIONS} `where` settings");
        }
        // A value may have a comma of its own, as in `Korea, Republic of`.
        let values = values.split(',').chain([values]);
        // Some programs write `true` and `false`, others `1` and `0`, and some write both.
        let values = values.flat_map(|value| match value {
            "true" => [value, "1"],
            "false" => [value, "0"],
            _ => [value, value],
        });
        self.conditions.push(Condition {
            field: field.trim().into(),
            values: values.map(|value| value.trim().to_lowercase()).collect(),
        });
        Ok(())
    }

    /// True if the spec picks some of the file's places or rows.
    pub fn picks(&self) -> bool {
        !self.fields.is_empty() || !self.conditions.is_empty()
    }
}

impl Condition {
    /// True if `value` is one of the condition's values, in any case.
    pub fn accepts(&self, value: &[u8]) -> bool {
        let value = value.trim_ascii();
        if value.is_ascii() {
            self.values
                .iter()
                .any(|wanted| wanted.as_bytes().eq_ignore_ascii_case(value))
        } else {
            self.values
                .contains(&String::from_utf8_lossy(value).to_lowercase())
        }
    }
}

/// Returns every way to read a field as a pair of names. There may be several, since a name may
/// have a `-` of its own.
pub(super) fn pairs(field: &str) -> impl Iterator<Item = (&str, Pairing, &str)> {
    field.match_indices(['-', '/']).map(|(at, mark)| {
        let pairing = if mark == "-" {
            Pairing::Range
        } else {
            Pairing::Prefix
        };
        (field[..at].trim(), pairing, field[at + 1..].trim())
    })
}

/// Applies `where` to lines that have pairs such as `list=scanners`.
pub(super) struct KeyFilter<'a> {
    pub request: &'a Request<'a>,
    /// Whether each condition has found its key on any line.
    has_seen_key: Vec<bool>,
    has_seen_line: bool,
}

impl<'a> KeyFilter<'a> {
    pub fn new(request: &'a Request<'a>) -> Self {
        Self {
            request,
            has_seen_key: vec![false; request.spec.conditions.len()],
            has_seen_line: false,
        }
    }

    /// Whether a line meets all the conditions. Among its words, each value follows its key.
    pub fn accepts<'w>(&mut self, words: impl Iterator<Item = &'w [u8]> + Clone) -> bool {
        self.has_seen_line = true;
        let mut meets_all = true;
        for (condition, has_seen_key) in self
            .request
            .spec
            .conditions
            .iter()
            .zip(&mut self.has_seen_key)
        {
            let is_key = |word: &&[u8]| word.eq_ignore_ascii_case(condition.field.as_bytes());
            let value = words.clone().skip_while(|word| !is_key(word)).nth(1);
            *has_seen_key |= value.is_some();
            meets_all &= value.is_some_and(|value| condition.accepts(value));
        }
        meets_all
    }

    /// Refuses a condition whose key no line has.
    pub fn finish(self) -> Result<()> {
        match self.has_seen_key.iter().position(|&has_seen| !has_seen) {
            Some(position) if self.has_seen_line => bail!(
                InvalidInput,
                "{}: `where` asks for `{}`, and this file has no such column or key",
                self.request.origin,
                self.request.spec.conditions[position].field
            ),
            _ => Ok(()),
        }
    }
}
