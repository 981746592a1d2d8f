//! Feeds against a server on loopback.

#[path = "../../../tests/support/http.rs"]
mod http;

use http::{WebServer, response};

use super::*;
use crate::feed::{Checks, ListSource, ListSources};
use crate::list::Action;

const HOUR: Duration = Duration::from_secs(3600);
/// The option keeps the proxies of the environment out, and loopback is exempt from it.
const UNUSED_PROXY: Option<&str> = Some("127.0.0.1:1");

/// A daemon's source, as it is at a start.
fn source(url: &str, cache_dir: &Path, settings: &[String]) -> ListSource {
    let options = Options {
        strict: false,
        cache_dir: Some(cache_dir),
        cache_use: CacheUse::Daemon,
        settings,
        has_config_file: false,
        geo_files: &[],
        proxy: UNUSED_PROXY,
    };
    let spec = format!("f={url}");
    let mut sources = ListSources::new(&[(Path::new(&spec), Action::Block)], options).unwrap();
    let mut source = sources.all.remove(0);
    if let Some(copy) = source.cached(Checks::default()) {
        source.accept(copy);
    }
    source
}

fn refresh(source: &mut ListSource) -> Result<()> {
    if let Some(candidate) = source.fetch(Checks::default())? {
        source.accept(candidate);
    }
    Ok(())
}

/// The pause before the next request, less its random part.
fn pause_minutes(source: &ListSource) -> Option<u64> {
    let seconds = source.feed().unwrap().next_wait(HOUR).as_secs();
    [1, 2, 4, 60]
        .into_iter()
        .find(|minutes| (45 * minutes..=66 * minutes).contains(&seconds))
}

#[test]
fn a_failure_that_may_pass_is_retried_early_also_after_a_restart() {
    let whole = response("200 OK", "", "192.0.2.1\n192.0.2.2\n");
    let page = response("200 OK", "", "<!DOCTYPE html>\n<p>Back soon</p>");
    for (answer, without_list, with_list) in [
        (response("503 Service Unavailable", "", ""), true, true),
        (whole[..whole.len() - 4].into(), true, true),
        (response("404 Not Found", "", ""), true, false),
        (page, true, false),
        (response("429 Too Many Requests", "", ""), false, false),
    ] {
        let (dir, server) = (tempfile::tempdir().unwrap(), WebServer::start());
        let url = format!("http://{}/list", server.address);
        let start = || source(&url, dir.path(), &[]);
        for is_early in [without_list, with_list] {
            server.answer(answer.clone());
            for minutes in [1, 2, 4] {
                let mut source = start();
                let error = refresh(&mut source).unwrap_err();
                let expected = Some(if is_early { minutes } else { 60 });
                assert_eq!(pause_minutes(&source), expected, "{error}");
                assert_eq!(pause_minutes(&start()), expected, "{error}");
            }
            server.answer(whole.clone());
            let mut source = start();
            refresh(&mut source).unwrap();
            assert_eq!(pause_minutes(&source), Some(60));
        }
    }
}

#[test]
fn a_stall_is_given_up() {
    for answer in [
        "",
        "HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n192.0.2.1\n",
    ] {
        let server = WebServer::start();
        server.answer(answer.into());
        let request = Request {
            url: &format!("http://{}/", server.address).parse().unwrap(),
            authorization: None,
            headers: &[],
            validators: &Validators::default(),
            tls: &TlsFiles::default(),
            routes: &Routes::new(UNUSED_PROXY).unwrap(),
            max_silence: Duration::from_millis(300),
        };
        let outcome = request.get().and_then(|response| {
            let mut body = Body::new(response, None).at("starting")?;
            io::copy(&mut body, &mut io::sink()).at("reading")
        });
        let error = outcome.unwrap_err();
        assert!(error.to_string().contains("in time"), "{error}");
    }
}

/// A CrowdSec server whose one address has a ban of an hour from `cscli`, and a longer one from `CAPI`.
fn crowdsec() -> (WebServer, String) {
    let ban = |id: u32, origin: &str, duration: &str| serde_json::json!({"id": id, "scope": "Ip", "type": "ban", "value": "192.0.2.1", "origin": origin, "duration": duration});
    let bans = serde_json::json!([ban(1, "cscli", "1h0m0s"), ban(2, "CAPI", "100h0m0s")]);
    let server = WebServer::start();
    server.answer_with(move |request| match request.contains("/stream") {
        true => response("200 OK", "", format!("{{\"new\": {bans}}}")),
        false => response("200 OK", "", bans.to_string()),
    });
    let url = format!("crowdsec+http://{}", server.address);
    (server, url)
}

fn entries_after(source: &ListSource, hours: i64) -> u64 {
    let time = Timestamp::new(Timestamp::now().seconds() + 3600 * hours, 0);
    source.current.as_ref().unwrap().as_of(time).entries()
}

#[test]
fn crowdsecs_bans_end_by_themselves_also_in_a_cached_copy() {
    for (settings, entries) in [
        (vec![], [2, 1, 0]),
        (vec!["f.where=origin=cscli".into()], [1, 0, 0]),
    ] {
        let (dir, (_server, url)) = (tempfile::tempdir().unwrap(), crowdsec());
        let mut first = source(&url, dir.path(), &settings);
        refresh(&mut first).unwrap();
        for source in [first, source(&url, dir.path(), &settings)] {
            assert_eq!(
                [0, 2, 101].map(|hours| entries_after(&source, hours)),
                entries
            );
        }
    }
}

#[test]
fn a_cached_copy_whose_bans_have_all_ended_is_an_empty_list() {
    let (dir, (_server, url)) = (tempfile::tempdir().unwrap(), crowdsec());
    let mut first = source(&url, dir.path(), &[]);
    refresh(&mut first).unwrap();
    let path = first.feed().unwrap().cache_path().unwrap();
    let copy = std::fs::read_to_string(path).unwrap();
    std::fs::write(path, copy.replace("\"until\":\"20", "\"until\":\"19")).unwrap();
    let list = source(&url, dir.path(), &[]).current.unwrap();
    assert_eq!((list.entries(), list.doubts().len()), (0, 0));
}

#[test]
fn crowdsecs_failed_query_lifts_no_ban_of_a_cached_copy() {
    let (dir, (server, url)) = (tempfile::tempdir().unwrap(), crowdsec());
    refresh(&mut source(&url, dir.path(), &[])).unwrap();
    server.answer_with(|request| match request.contains("/stream") {
        true => response("200 OK", "", r#"{"new": [], "deleted": []}"#),
        false => response("500 Internal Server Error", "", ""),
    });
    let mut restarted = source(&url, dir.path(), &[]);
    for _ in 0..2 {
        let error = refresh(&mut restarted).unwrap_err();
        assert!(error.to_string().contains("500"), "{error}");
        assert_eq!(entries_after(&restarted, 0), 2);
    }
    assert_eq!(server.requests().len(), 6);
}
