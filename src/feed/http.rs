//! A list at an http(s) URL, and its last good copy on disk.
//!
//! A cached copy is a line of JSON, then the bytes as they came. Its modification time is when the
//! server last confirmed it. It is replaced by renaming, so processes can share the directory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use flate2::read::MultiGzDecoder;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use ureq::http::{Response, header};
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use crate::base::atomic_file;
use crate::base::error::{Context, bail};
use crate::base::log::warn;
use crate::list::{Action, List};
use crate::output::summary::age;
use crate::{Error, Result};

const FORMAT: &str = "bloomgate-feed";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 30;
const MAX_REDIRECTS: u32 = 5;
/// For a connection, and for each silence of the server.
const TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_DOWNLOAD: Duration = Duration::from_secs(600);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(86_400);

/// What lets the server say that nothing has changed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    #[serde(flatten)]
    validators: Validators,
}

pub(crate) struct Download {
    validators: Validators,
    copy: Option<atomic_file::AtomicWriteFile>,
}

pub(crate) struct Feed {
    /// Without the user and password, which are in `authorization`.
    url: Url,
    authorization: Option<String>,
    /// Without those, the query, or any of the path but its end.
    pub shown: String,
    cache: Option<PathBuf>,
    /// Of the version in force, and of the cached one.
    validators: Validators,
    cached_validators: Validators,
    failures: u32,
    /// The server asked not to be called before this.
    not_before: Option<Instant>,
}

impl Feed {
    /// Also gives the name of the URL's file. Where the list has a `name`, even that isn't shown.
    pub fn new(text: &str, name: Option<&str>, cache_dir: Option<&Path>) -> Result<(Self, String)> {
        let mut url =
            Url::parse(text).at("a list's URL (percent-encode any of / ? # @ in its password)")?;
        if !matches!(url.scheme(), "http" | "https") {
            bail!(
                "a list's URL starts with {}://, where only http:// and https:// are fetched",
                url.scheme()
            );
        }
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let authorization = (login != ":").then(|| {
            format!(
                "Basic {}",
                base64::engine::general_purpose::STANDARD
                    .encode(percent_decode_str(&login).collect::<Vec<_>>())
            )
        });
        let _ = url.set_password(None);
        let cache = cache_dir.map(|dir| {
            dir.join(
                Sha1::digest(url.as_str())
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect::<String>()
                    + ".feed",
            )
        });
        let _ = url.set_username("");

        let segments: Vec<&str> = url
            .path()
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let last = segments
            .last()
            .and_then(|segment| segment.split([';', '&']).next())
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy());
        let site = url.origin().ascii_serialization();
        let shown = match (name, &last) {
            (Some(name), _) => format!("{name} at {site}"),
            (None, Some(last)) => format!(
                "{site}/{}{last}",
                if segments.len() > 1 { ".../" } else { "" }
            ),
            (None, None) => site,
        };
        let file_name = last.map_or_else(
            || format!("{}.txt", url.host_str().unwrap_or_default()),
            Into::into,
        );
        let (validators, cached_validators) = Default::default();
        Ok((
            Self {
                url,
                authorization,
                shown,
                cache,
                validators,
                cached_validators,
                failures: 0,
                not_before: None,
            },
            file_name,
        ))
    }

    pub fn cache_path(&self) -> Option<&Path> {
        self.cache.as_deref()
    }

    /// The cached copy, with the time at which it was last confirmed.
    pub fn cached(&mut self, name: &str, action: Action) -> Option<(List, SystemTime)> {
        let path = self.cache.as_ref().filter(|path| path.exists())?;
        let (list, fetched, validators) = read_cached(path, name, action)
            .inspect_err(|error| {
                warn(format_args!(
                    "{error}; this cached copy of {} is not used",
                    self.shown
                ))
            })
            .ok()?;
        self.cached_validators = validators;
        Some((list, fetched))
    }

    /// Notes that the cached copy is in force.
    pub fn trust_cached(&mut self) {
        self.validators = std::mem::take(&mut self.cached_validators);
    }

    /// `None` means that the version in force is still the server's.
    pub fn fetch(
        &mut self,
        name: &str,
        action: Action,
        force: bool,
    ) -> Result<Option<(List, Download)>> {
        if let Some(wait) = self
            .not_before
            .and_then(|time| time.checked_duration_since(Instant::now()))
            .filter(|_| !force)
        {
            bail!(
                "{}: the server asked to be left alone for another {}",
                self.shown,
                age(wait.as_secs() + 1)
            );
        }
        // Until `accept` says otherwise.
        self.failures += 1;
        let response = self
            .request()
            .map_err(|error| Error::new(format!("{}: {}", self.shown, explain(&error))))?;
        let text = |name| {
            response
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
                .map(String::from)
        };
        match response.status() {
            status if status == 200 || status == 203 => {}
            status if status == 304 => return Ok(None),
            status => {
                self.not_before = text(header::RETRY_AFTER)
                    .and_then(|value| retry_after(&value))
                    .map(|wait| Instant::now() + wait);
                bail!("{}: the server answered {status}", self.shown);
            }
        }
        let validators = Validators {
            etag: text(header::ETAG),
            last_modified: text(header::LAST_MODIFIED),
        };
        let copy = self.cache.as_ref().and_then(|path| {
            start_copy(path, &validators)
                .inspect_err(|error| self.warn_uncached(error))
                .ok()
        });
        // Unpacked here and not by ureq, which would hide whether the body's length was given.
        let is_gzip = text(header::CONTENT_ENCODING)
            .is_some_and(|coding| coding.to_lowercase().ends_with("gzip"));
        let is_framed = is_gzip
            || text(header::CONTENT_LENGTH)
                .or(text(header::TRANSFER_ENCODING))
                .is_some();
        let body = response.into_body().into_reader();
        let body: Box<dyn Read> = if is_gzip {
            Box::new(MultiGzDecoder::new(body))
        } else {
            Box::new(body)
        };
        let mut body = Tee {
            body,
            len: 0,
            ends: [0; 2],
            copy: copy.map(Ok),
        };
        let list = List::read_from(&self.shown, name, action, &mut body)?;
        if !is_framed && body.may_end_within_an_entry() {
            bail!(
                "{}: the download may be cut short: it came with no length, and ends in the middle of a line",
                self.shown
            );
        }
        let copy = body
            .copy
            .and_then(|copy| copy.inspect_err(|error| self.warn_uncached(error)).ok());
        Ok(Some((list, Download { validators, copy })))
    }

    fn request(&self) -> Result<Response<ureq::Body>, ureq::Error> {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = ureq::Agent::config_builder()
            .user_agent(concat!("bloomgate/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .https_only(self.url.scheme() == "https")
            .http_status_as_error(false)
            .max_redirects(MAX_REDIRECTS)
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(TIMEOUT))
            .timeout_connect(Some(TIMEOUT))
            .timeout_per_read(Some(TIMEOUT))
            .timeout_global(Some(LONGEST_DOWNLOAD));
        let headers = [
            (header::AUTHORIZATION, &self.authorization),
            (header::IF_NONE_MATCH, &self.validators.etag),
            (header::IF_MODIFIED_SINCE, &self.validators.last_modified),
        ];
        let present = headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)));
        present
            .fold(
                config
                    .build()
                    .new_agent()
                    .get(self.url.as_str())
                    .header(header::ACCEPT_ENCODING, "gzip"),
                |request, (name, value)| request.header(name, value),
            )
            .call()
    }

    /// Keeps a download that has gone into force or, with `None`, renews the cached copy's time.
    pub fn accept(&mut self, download: Option<Download>) {
        self.failures = 0;
        let kept = match (download, &self.cache) {
            (Some(Download { validators, copy }), path) => {
                self.validators = validators;
                copy.zip(path.as_ref()).map(|(copy, _)| copy.commit())
            }
            (None, path) => path
                .as_ref()
                .map(|path| File::open(path).and_then(|file| file.set_modified(SystemTime::now()))),
        };
        if let Some(Err(error)) = kept {
            self.warn_uncached(&error);
        }
    }

    fn warn_uncached(&self, error: &io::Error) {
        warn(format_args!(
            "{}: no copy could be kept in --cache-dir: {error}",
            self.shown
        ));
    }

    /// How long to wait before the next request: `refresh` within 10%, or a pause that doubles
    /// with each failure, and never less than the server asked for.
    pub fn next_wait(&self, refresh: Duration) -> Duration {
        let pause = match self.failures {
            0 => refresh,
            failures => (refresh.min(Duration::from_secs(30)) * (1 << failures.min(12)))
                .min(refresh.max((16 * refresh).min(Duration::from_secs(3600)))),
        };
        pause.mul_f64(0.9 + 0.2 * fastrand::f64()).max(
            self.not_before.map_or(Duration::ZERO, |time| {
                time.saturating_duration_since(Instant::now())
            }),
        )
    }
}

/// Some of ureq's messages quote the URL, and so are replaced.
fn explain(error: &ureq::Error) -> String {
    match error {
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Timeout(_) => "the server didn't answer in time".into(),
        ureq::Error::TooManyRedirects => format!("more than {MAX_REDIRECTS} redirects"),
        ureq::Error::RequireHttpsOnly(_) => "it redirects from https to http".into(),
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
            "the URL, or one that it redirects to, is not valid".into()
        }
        ureq::Error::Protocol(_) => "the answer is not valid HTTP".into(),
        other => other.to_string(),
    }
}

fn retry_after(value: &str) -> Option<Duration> {
    let wait = value
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(|| {
            httpdate::parse_http_date(value)
                .ok()?
                .duration_since(SystemTime::now())
                .ok()
        })?;
    Some(wait.min(LONGEST_RETRY_AFTER))
}

fn read_cached(path: &Path, name: &str, action: Action) -> Result<(List, SystemTime, Validators)> {
    let origin = path.display().to_string();
    let mut file = BufReader::new(File::open(path).at(&origin)?);
    let fetched = file
        .get_ref()
        .metadata()
        .and_then(|file| file.modified())
        .at(&origin)?;
    let mut line = Vec::new();
    file.by_ref()
        .take(1 << 20)
        .read_until(b'\n', &mut line)
        .at(&origin)?;
    let header: Header = serde_json::from_slice(&line).at(&origin)?;
    if (header.format.as_str(), header.version) != (FORMAT, VERSION) {
        bail!(
            "{origin}: its format is version {}, and this bloomgate reads version {VERSION}",
            header.version
        );
    }
    Ok((
        List::read_from(&origin, name, action, file)?,
        fetched,
        header.validators,
    ))
}

fn start_copy(path: &Path, validators: &Validators) -> io::Result<atomic_file::AtomicWriteFile> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut copy = atomic_file::beside(path)?;
    crate::output::json_line(
        &mut copy,
        &Header {
            format: FORMAT.into(),
            version: VERSION,
            validators: validators.clone(),
        },
    )?;
    Ok(copy)
}

/// Bounds a body, and copies it while the list is read from it.
struct Tee<R> {
    body: R,
    len: u64,
    /// The first byte, and the last so far.
    ends: [u8; 2],
    copy: Option<io::Result<atomic_file::AtomicWriteFile>>,
}

impl<R> Tee<R> {
    /// What is left of `192.0.2.0/24` could be `192.0.2.0/2`. Files in gzip and zstd check themselves.
    fn may_end_within_an_entry(&self) -> bool {
        !matches!(self.ends[0], 0x1f | 0x28)
            && (self.ends[1].is_ascii_hexdigit() || b".:/-".contains(&self.ends[1]))
    }
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.body.read(buffer).map_err(|error| {
            io::Error::other(format!(
                "the download was cut short: {}",
                explain(&error.into())
            ))
        })?;
        if let Some(&last) = buffer[..len].last() {
            self.ends = [
                if self.len == 0 {
                    buffer[0]
                } else {
                    self.ends[0]
                },
                last,
            ];
        }
        self.len += len as u64;
        if self.len > MAX_BYTES {
            return Err(io::Error::other(format!(
                "the download is over {} GiB, which is the limit",
                MAX_BYTES >> 30
            )));
        }
        self.copy = self
            .copy
            .take()
            .map(|copy| copy.and_then(|mut copy| copy.write_all(&buffer[..len]).map(|()| copy)));
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_format_version_1_opens() {
        let (list, _, validators) =
            read_cached("tests/fixtures/cached-v1.feed".as_ref(), "x", Action::Block).unwrap();
        assert_eq!(
            (
                list.entries(),
                list.rejections()[0].line,
                validators.etag.as_deref()
            ),
            (2, 3, Some("\"one\""))
        );
    }

    #[test]
    fn failures_back_off_within_bounds_and_retry_after_wins() {
        let mut feed = Feed::new("http://example.org/x", None, None).unwrap().0;
        for (failures, seconds) in [(0, 3600.0), (1, 60.0), (2, 120.0), (500, 3600.0)] {
            feed.failures = failures;
            assert!(
                (feed.next_wait(Duration::from_secs(3600)).as_secs_f64() / seconds - 1.0).abs()
                    <= 0.1
            );
        }
        feed.not_before = retry_after("999999999").map(|wait| Instant::now() + wait);
        assert_eq!(
            feed.next_wait(Duration::from_secs(1)).as_secs() / 60,
            24 * 60 - 1
        );
    }
}
