//! `--set LIST.KEY=VALUE`. A value may be a secret, so no message quotes one.

use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;

use crate::Result;
use crate::base::error::{Context, bail};
use crate::list::{Spec, is_name};

const KEYS: [&str; 9] = [
    "format", "field", "where", "member", "header", "refresh", "cert", "key", "ca",
];
const MIN_REFRESH: Duration = Duration::from_secs(1);
const MAX_REFRESH: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct ListSettings {
    pub reading: Spec,
    pub headers: Vec<Header>,
    pub refresh: Option<Duration>,
    pub tls: TlsFiles,
}

/// The PEM files of a feed's TLS.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct TlsFiles {
    /// The certificate that this host shows. The file may hold its key too.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The authorities that are trusted in place of the system's.
    pub ca: Option<PathBuf>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Header {
    pub name: String,
    value: HeaderValue,
}

#[derive(Clone, PartialEq, Eq)]
enum HeaderValue {
    Given(String),
    /// The value is in this file. The file is read for each request, so that a key can be replaced
    /// without a reload.
    InFile(PathBuf),
}

/// Gives each setting to the list that it names. Returns the settings of each of `names`.
pub(super) fn for_lists(names: &[&str], settings: &[String]) -> Result<Vec<ListSettings>> {
    let mut all = vec![ListSettings::default(); names.len()];
    for (setting, number) in settings.iter().zip(1..) {
        // A list's name may have dots too.
        let parts = setting
            .split_once('=')
            .and_then(|(start, value)| Some((start.trim().rsplit_once('.')?, value)));
        let Some(((list, key), value)) = parts.filter(|((list, key), _)| {
            is_name(list)
                && KEYS
                    .iter()
                    .any(|known| strsim::levenshtein(known, key) <= known.len() / 2)
        }) else {
            bail!(
                "setting number {number} of `set` is not of the form LIST.KEY=VALUE, with a KEY of {}",
                KEYS.join(", ")
            );
        };
        let Some(position) = names.iter().position(|name| *name == list) else {
            bail!(
                "the setting {list}.{key}: there is no list `{list}`; the lists are: {}",
                names.iter().join(", ")
            );
        };
        all[position]
            .add(key, value)
            .at(format_args!("the setting {list}.{key}"))?;
    }
    Ok(all)
}

impl ListSettings {
    fn add(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "format" => self.reading.set_format(value)?,
            "field" => self.reading.add_fields(value)?,
            "where" => self.reading.add_condition(value)?,
            "member" => self.reading.member = Some(value.into()),
            "header" => self.headers.push(Header::parse(value)?),
            "cert" => self.tls.cert = Some(value.into()),
            "key" => self.tls.key = Some(value.into()),
            "ca" => self.tls.ca = Some(value.into()),
            "refresh" => match humantime::parse_duration(value)
                .ok()
                .or_else(|| value.parse().ok().map(Duration::from_secs))
            {
                Some(interval) if (MIN_REFRESH..=MAX_REFRESH).contains(&interval) => {
                    self.refresh = Some(interval)
                }
                _ => bail!("give a time from a second to a year, like 30m or 1h"),
            },
            _ => bail!("there is no such key; the keys are {}", KEYS.join(", ")),
        }
        Ok(())
    }
}

impl TlsFiles {
    /// Refuses settings that would have no effect on the list `name`.
    pub(super) fn check(&self, name: &str, uses_tls: bool) -> Result<()> {
        if !uses_tls && *self != Self::default() {
            bail!(
                InvalidInput,
                "{name}: the settings `cert`, `key` and `ca` are for an https URL, and this list has no such URL"
            );
        }
        if self.key.is_some() && self.cert.is_none() {
            bail!(
                InvalidInput,
                "the setting {name}.key is the key of a certificate, so it needs {name}.cert; an API's key goes into {name}.header"
            );
        }
        Ok(())
    }
}

impl Header {
    fn parse(text: &str) -> Result<Self> {
        let is_token = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let Some((name, value)) = text
            .split_once(':')
            .filter(|(name, _)| is_token(name.trim()))
        else {
            bail!("write it like `Name: value`, or `Name: @FILE`");
        };
        let value = match value.trim().strip_prefix('@') {
            Some(path) => HeaderValue::InFile(path.into()),
            None => HeaderValue::Given(checked(value)?),
        };
        Ok(Self {
            name: name.trim().into(),
            value,
        })
    }

    pub fn value(&self) -> Result<String> {
        use std::io::Read;
        const MAX_LEN: u64 = 64 << 10;

        let path = match &self.value {
            HeaderValue::Given(value) => return Ok(value.clone()),
            HeaderValue::InFile(path) => path,
        };
        // A key that starts with `@` would be taken for a path, so the path isn't shown.
        let place = format!("the file of the header {}", self.name);
        if path.exists() && !path.is_file() {
            bail!("{place} is no regular file");
        }
        let mut text = String::new();
        let file = std::fs::File::open(path)
            .and_then(crate::base::text::decoded)
            .at(&place)?;
        file.take(MAX_LEN).read_to_string(&mut text).at(&place)?;
        checked(&text).at(&place)
    }
}

fn checked(value: &str) -> Result<String> {
    let value = value.trim();
    if value.is_empty()
        || !value
            .bytes()
            .all(|byte| byte == b' ' || byte.is_ascii_graphic())
    {
        bail!("a header's value is one line of ASCII");
    }
    Ok(value.into())
}
