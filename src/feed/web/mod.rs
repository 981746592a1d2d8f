//! A list at an http(s) URL.
//!
//! Start at [`Feed::fetch`]. It sends a [`request`] by the [`route`] for the URL, and reads the
//! list from the [`body`] of the answer, or through [`crowdsec`] for a server of that kind. An
//! accepted download is stored in the [`cache`], and the [`schedule`] says when to ask again.
//! [`secrets`] keeps keys out of every message. A [`webhook`] uses the same requests to send
//! alerts.

mod body;
mod cache;
mod crowdsec;
mod request;
mod route;
mod schedule;
mod secrets;
#[cfg(test)]
mod tests;
mod tls;
mod webhook;

pub(crate) use webhook::Webhook;

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use body::Body;
use cache::Cache;
use crowdsec::{Mirror, Poll, Taken};
use percent_encoding::percent_decode_str;
use request::{Request, Validators, header_text};
use reqwest::blocking::Response;
use reqwest::{StatusCode, header};
use route::Routes;
use schedule::{Answer, Schedule};
use secrets::{Secrets, looks_like_key};
use url::Url;

use super::ReadList;
use super::options::{CacheUse, Options};
use super::settings::{Header, ListSettings, TlsFiles};
use crate::base::atomic_file::AtomicWriteFile;
use crate::base::error::{Context, bail};
use crate::base::log::warn;
use crate::base::text::age;
use crate::list::List;
use crate::{Error, ErrorKind, Result, Timestamp};

/// A daemon's copy that is this much older than its feed's own interval is no longer kept fresh.
const MAX_BORROWED_AGE: Duration = Duration::from_secs(25 * 3600);
/// Some servers make a list only when they are asked for it.
const MAX_SILENCE: Duration = Duration::from_secs(60);

/// The parts of a download that are kept only if its list is accepted.
pub(crate) struct Download {
    validators: Validators,
    copy: Option<AtomicWriteFile>,
}

pub(crate) struct Feed {
    /// The URL without the user and password, which are in `authorization`.
    url: Url,
    authorization: Option<String>,
    /// The secrets of the URL. Those of the headers are not kept here, since a header's value may
    /// change with each request.
    secrets: Secrets,
    /// The URL as messages show it: without its secrets, its query, or any of its path but the end.
    pub shown: String,
    cache: Option<Cache>,
    cache_use: CacheUse,
    /// True if the list came from a daemon's cached copy. Asking the server is then left to that
    /// daemon.
    pub has_borrowed_copy: bool,
    /// True if some version of the list has gone into force.
    has_version: bool,
    /// The validators of the version in force.
    validators: Validators,
    schedule: Schedule,
    headers: Vec<Header>,
    tls: TlsFiles,
    routes: Routes,
    /// The feed's own interval, if it has one.
    refresh: Option<Duration>,
    /// What a CrowdSec server has said so far.
    mirror: Option<Mirror>,
}

impl Feed {
    /// Makes a feed, and also returns the name of the URL's file. Messages don't show that file
    /// name if the list has a `name`, or if the file name looks like a key.
    pub fn new(text: &str, name: Option<&str>, options: Options<'_>) -> Result<(Self, String)> {
        let Options {
            cache_dir,
            cache_use,
            ..
        } = options;
        let crowdsec_url = text.strip_prefix(crowdsec::SCHEME_PREFIX);
        let is_crowdsec = crowdsec_url.is_some();
        let mut url = Url::parse(crowdsec_url.unwrap_or(text))
            .at("a list's URL (percent-encode any of / ? # @ in its password)")?;
        if !matches!(url.scheme(), "http" | "https") {
            bail!(
                "a list's URL starts with {}://, where only http:// and https:// are fetched",
                url.scheme()
            );
        }
        if is_crowdsec {
            url = crowdsec::listing_url(url);
        }
        let authorization = request::authorization_of(&url);
        let secrets = Secrets::of_url(&url, name.is_some() && !is_crowdsec);
        let _ = url.set_password(None);
        let cache = cache_dir.map(|directory| Cache::new(directory, &url));
        let _ = url.set_username("");

        let segments: Vec<&str> = url
            .path()
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let last = segments
            .last()
            .and_then(|segment| segment.split([';', '&']).next())
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .filter(|segment| !looks_like_key(segment));
        let site = url.origin().ascii_serialization();
        let shown = match (name, &last) {
            (Some(name), _) => format!("{name} at {site}"),
            (None, _) if is_crowdsec => site,
            (None, Some(last)) if segments.len() > 1 => format!("{site}/.../{last}"),
            (None, Some(last)) => format!("{site}/{last}"),
            (None, None) => site,
        };
        let last = if is_crowdsec {
            Some("crowdsec".into())
        } else {
            last
        };
        let file_name = last.map_or_else(
            || format!("{}.txt", url.host_str().unwrap_or_default()),
            Into::into,
        );
        let feed = Self {
            url,
            authorization,
            secrets,
            shown,
            cache,
            cache_use,
            has_borrowed_copy: false,
            has_version: false,
            validators: Validators::default(),
            schedule: Schedule::default(),
            headers: Vec::new(),
            tls: TlsFiles::default(),
            routes: Routes::new(options.proxy)?,
            refresh: is_crowdsec.then_some(crowdsec::REFRESH),
            mirror: is_crowdsec.then(Mirror::default),
        };
        Ok((feed, file_name))
    }

    pub fn take_settings(&mut self, settings: &ListSettings) {
        self.headers = settings.headers.clone();
        self.tls = settings.tls.clone();
        self.refresh = settings.refresh.or(self.refresh);
    }

    /// See [`Routes::first_hop`].
    pub fn server(&self) -> String {
        self.routes.first_hop(&self.url)
    }

    pub fn uses_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub fn cache_path(&self) -> Option<&Path> {
        self.cache.as_ref().map(|cache| cache.copy_path.as_path())
    }

    /// The cached copy, with the time at which it was last confirmed. A daemon also learns here
    /// when the server last answered.
    pub fn cached(&mut self, read: &ReadList<'_>) -> Option<(List, Download, SystemTime)> {
        let cache = self.cache.as_ref()?;
        let copy = match cache.read_copy(|origin, bytes| self.read_list(origin, bytes, read)) {
            Ok(copy) => Some(copy),
            Err(_) if !cache.copy_path.exists() => None,
            Err(error) => {
                warn(format_args!(
                    "{error}; this cached copy of {} is not used",
                    self.shown
                ));
                None
            }
        };
        let max_age = MAX_BORROWED_AGE + self.refresh.unwrap_or_default();
        let is_kept_fresh =
            |confirmed: SystemTime| confirmed.elapsed().unwrap_or_default() < max_age;
        self.has_borrowed_copy = self.cache_use == CacheUse::ReadOnly
            && copy
                .as_ref()
                .is_some_and(|copy| is_kept_fresh(copy.confirmed));
        if self.cache_use == CacheUse::Daemon {
            // A stored answer without an error is ignored if its copy is gone. Otherwise the run
            // would wait without the list.
            let stored = cache
                .read_answer()
                .filter(|answer| answer.error.is_some() || copy.is_some());
            let confirmed = copy.as_ref().map(|copy| Answer::at(copy.confirmed));
            self.schedule.last_answer = confirmed
                .into_iter()
                .chain(stored)
                .max_by_key(|answer| answer.time_ms);
        }
        let copy = copy?;
        let download = Download {
            validators: copy.validators,
            copy: None,
        };
        Some((copy.list, download, copy.confirmed))
    }

    /// How long to wait before the next request. `refresh` is for a feed without an interval of its
    /// own.
    pub fn next_wait(&self, refresh: Duration) -> Duration {
        if self.has_borrowed_copy {
            return Duration::MAX;
        }
        self.schedule
            .next_wait(SystemTime::now(), self.refresh.unwrap_or(refresh))
    }

    /// Why the last answer brought no list, if it is too early to ask again.
    pub fn last_refusal(&self, refresh: Duration) -> Option<Error> {
        let error = self.schedule.last_answer.as_ref()?.error.as_ref()?;
        let wait = Some(self.next_wait(refresh)).filter(|wait| !wait.is_zero())?;
        Some(Error::new(format!(
            "{}, and it is not asked again for {}, unless you reload or remove {}",
            self.all_secrets().hide_in(error),
            age(wait.as_secs() + 1),
            self.cache.as_ref()?.answer_path.display()
        )))
    }

    /// Downloads the list. `None` means that the version in force is still the server's.
    pub fn fetch(&mut self, read: &ReadList<'_>) -> Result<Option<(List, Download)>> {
        let wait = self.schedule.asked_to_wait(SystemTime::now());
        if !wait.is_zero() && !read.checks.force {
            bail!(
                "{}: the server's Retry-After allows no request for another {}",
                self.shown,
                age(wait.as_secs() + 1)
            );
        }
        // Only a daemon reads the stream, since that moves the key's position.
        let mirror = self
            .mirror
            .as_mut()
            .filter(|_| self.cache_use == CacheUse::Daemon);
        let poll = mirror.map(|mirror| mirror.next_poll(&self.url, Timestamp::now()));
        let response = match self.get(poll.as_ref().map_or(&self.url, |poll| &poll.url)) {
            Ok(response) => response,
            Err(error) => {
                self.schedule.failures += 1;
                bail!("{}: {error}", self.shown);
            }
        };
        let status = response.status();
        let retry_after_seconds = schedule::asked_wait_seconds(&response);
        // A refusal of the password or key is not cached. The cache doesn't know those, so it
        // couldn't tell when they have been corrected.
        let is_unauthorized = status == 401 || status == 403 && !self.headers.is_empty();
        let is_worth_keeping = !is_unauthorized && self.mirror.is_none();
        let fetched = match self.mirror {
            Some(_) => self.read_decisions(poll.as_ref(), response, read),
            None => self.read_response(response, read),
        };
        let last_answer = self.schedule.last_answer.as_ref();
        let setbacks = match &fetched {
            Err(error) if self.is_worth_an_early_retry(status, error) => last_answer
                .map_or(0, |answer| answer.setbacks)
                .saturating_add(1),
            _ => 0,
        };
        let answer = Answer {
            setbacks,
            retry_after_seconds,
            error: fetched.as_ref().err().map(Error::to_string),
            ..Answer::at(SystemTime::now())
        };
        if let Some(cache) = self
            .cache
            .as_ref()
            .filter(|_| self.cache_use == CacheUse::Daemon && is_worth_keeping)
            && let Err(error) = cache.write_answer(&answer)
        {
            self.warn_uncached(&error);
        }
        self.schedule = Schedule {
            last_answer: Some(answer),
            failures: 0,
        };
        fetched
    }

    /// A server may count each answer against a quota. So a failure that will probably come again
    /// is retried early only while there is no list at all.
    fn is_worth_an_early_retry(&self, status: StatusCode, error: &Error) -> bool {
        match error.kind() {
            _ if status == StatusCode::TOO_MANY_REQUESTS => false,
            _ if schedule::is_passing_trouble(status) => true,
            // The download was cut short.
            ErrorKind::Io => true,
            // A web page, such as a portal's, comes with no settings to choose from.
            ErrorKind::Ambiguous if error.parts().1.is_empty() => !self.has_version,
            // Only the operator can mend these errors.
            ErrorKind::Ambiguous | ErrorKind::Limit | ErrorKind::OutOfMemory => false,
            _ => !self.has_version,
        }
    }

    fn get(&self, url: &Url) -> Result<Response> {
        let mut headers = Vec::new();
        for header in &self.headers {
            headers.push((header.name.clone(), header.value()?));
        }
        let request = Request {
            url,
            authorization: self.authorization.as_deref(),
            headers: &headers,
            validators: &self.validators,
            tls: &self.tls,
            routes: &self.routes,
            max_silence: MAX_SILENCE,
        };
        request.get()
    }

    fn all_secrets(&self) -> Secrets {
        let mut secrets = self.secrets.clone();
        if let Some(value) = &self.authorization {
            secrets.add_header("authorization", value);
        }
        for header in &self.headers {
            secrets.add_header(&header.name, &header.value().unwrap_or_default());
        }
        secrets
    }

    /// Reads a list, and hides the secrets in its errors and rejected lines. Those quote the
    /// server's bytes, in which the server may have repeated a key.
    fn read_list(&self, origin: &str, bytes: &mut dyn Read, read: &ReadList<'_>) -> Result<List> {
        let secrets = self.all_secrets();
        let mut list = read
            .read(origin, bytes)
            .map_err(|error| secrets.hide_in_error(&error))?;
        for rejection in list.rejections_mut() {
            rejection.text = secrets.hide_in(&rejection.text);
        }
        Ok(list)
    }

    /// Refuses a response that is not a whole list.
    fn check(&self, response: &Response) -> Result<()> {
        match response.status().as_u16() {
            200 | 203 => {}
            403 if self.mirror.is_some() => bail!(
                "{}: the server refused the key; give one from `cscli bouncers add` in the setting `LIST.header=X-Api-Key: KEY`",
                self.shown
            ),
            _ => bail!("{}: the server answered {}", self.shown, response.status()),
        }
        let mut links = response.headers().get_all(header::LINK).iter();
        if links.any(|links| points_to_next_page(links.as_bytes())) {
            bail!(
                Limit,
                "{}: this is one page of a longer list, as its Link header says; ask for all of it at once, or join the pages in a file",
                self.shown
            );
        }
        Ok(())
    }

    fn read_response(
        &self,
        response: Response,
        read: &ReadList<'_>,
    ) -> Result<Option<(List, Download)>> {
        if response.status() == StatusCode::NOT_MODIFIED {
            if let Some(Err(error)) = self.writable_cache().map(Cache::confirm_copy) {
                self.warn_uncached(&error);
            }
            return Ok(None);
        }
        self.check(&response)?;
        let validators = Validators {
            etag: header_text(&response, header::ETAG),
            last_modified: header_text(&response, header::LAST_MODIFIED),
        };
        let copy = self
            .writable_cache()
            .map(|cache| cache.start_copy(&validators));
        let mut body = Body::new(response, copy).at(&self.shown)?;
        let list = self.read_list(&self.shown, &mut body, read)?;
        if body.may_be_cut_within_an_entry() {
            bail!(
                "{}: the download may be cut short: it came with no length, and ends in the middle of a line",
                self.shown
            );
        }
        let copy = body.copy.transpose().unwrap_or_else(|error| {
            self.warn_uncached(&error);
            None
        });
        Ok(Some((list, Download { validators, copy })))
    }

    /// Reads CrowdSec's response to a `poll`. Without a `poll`, the response is to a request for
    /// the listing.
    fn read_decisions(
        &mut self,
        poll: Option<&Poll>,
        response: Response,
        read: &ReadList<'_>,
    ) -> Result<Option<(List, Download)>> {
        self.check(&response)?;
        let body = Body::new(response, None).at(&self.shown)?;
        let mirror = self.mirror.get_or_insert_default();
        let now = Timestamp::now();
        let taken = match poll {
            Some(poll) => mirror.take_reply(poll, body, now),
            None => mirror.take_listing(body, now).map(|()| Taken::Applied),
        };
        if taken.at(&self.shown)? == Taken::NeedsListing {
            let listing = self.get(&self.url).at(&self.shown)?;
            return self.read_decisions(None, listing, read);
        }
        let text = mirror.changed_text()?;
        text.map(|text| self.read_and_copy(&text, read)).transpose()
    }

    fn read_and_copy(&self, text: &[u8], read: &ReadList<'_>) -> Result<(List, Download)> {
        let list = self.read_list(&self.shown, &mut &text[..], read)?;
        let validators = Validators::default();
        let write = |cache: &Cache| {
            let mut copy = cache.start_copy(&validators)?;
            copy.write_all(text).map(|()| copy)
        };
        let copy = self
            .writable_cache()
            .map(write)
            .transpose()
            .unwrap_or_else(|error| {
                self.warn_uncached(&error);
                None
            });
        Ok((list, Download { validators, copy }))
    }

    /// Keeps a download that has gone into force.
    pub fn accept(&mut self, download: Download) {
        if let Some(mirror) = &mut self.mirror {
            mirror.note_accepted();
        }
        self.has_version = true;
        self.validators = download.validators;
        if let Some(Err(error)) = download.copy.map(AtomicWriteFile::commit) {
            self.warn_uncached(&error);
        }
    }

    fn writable_cache(&self) -> Option<&Cache> {
        self.cache
            .as_ref()
            .filter(|_| self.cache_use != CacheUse::ReadOnly)
    }

    fn warn_uncached(&self, error: &io::Error) {
        warn(format_args!(
            "{}: no copy could be kept in --cache-dir: {error}",
            self.shown
        ));
    }
}

/// Whether a `Link` header has `rel="next"` (RFC 8288).
fn points_to_next_page(links: &[u8]) -> bool {
    let links = String::from_utf8_lossy(links).to_lowercase();
    let mut relations = links
        .split([';', ','])
        .filter_map(|parameter| parameter.trim().strip_prefix("rel"));
    relations.any(|relation| relation.split(['=', '"', ' ']).any(|word| word == "next"))
}
