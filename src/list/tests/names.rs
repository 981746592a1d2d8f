use super::{check, entries, read, read_with};
use crate::Timestamp;
use crate::list::{NameEntry, Reach};

/// A name alone has `=` before it, a URL's host with a path `/`, what is below a name `<`, a whole
/// name `*`, and an exception `-`.
pub(super) fn spelled(entry: NameEntry<'_>) -> String {
    let mark = match entry.reach.as_entry() {
        Reach::Alone => "=",
        Reach::UrlPath => "/",
        Reach::Below => "<",
        Reach::Whole => "*",
        _ => "",
    };
    let sign = if entry.reach.is_exception() { "-" } else { "" };
    format!("{sign}{mark}{}", entry.name.escape_ascii())
}

pub(super) const LINES: &str = r#"
# from feeds.test
Bad.Test.  # like bank.test
A.1 was old.test
*.worse.test
http://alone.test/
https://files.test:8443/a?b=http://query.test/
0.0.0.0 sunk.test
=> bad.test A.1 *worse.test =alone.test /files.test =sunk.test
----
Bad hosts of May
- a.test
- b.test:443 scanner, like c.test
3. "d.test",
=> a.test b.test d.test
----
https://a.test/;x
https://b.test/,x
https://c.test/|x
https://d.test/ ; x
https://e.test/;
f.test
=> /a.test /b.test /c.test =d.test =e.test f.test
----
https://a.test/;x
=> /a.test
----
https://a.test/,phishing
https://b.test/,malware
=> =a.test =b.test
----
url;kind
https://a.test/;x
=> =a.test
----
printer.lan
host.lan2
scanner.lan
=> printer.lan host.lan2 scanner.lan
----
a.test b.test c.test
d.test e.test
=> a.test b.test c.test ! left out 2 host names from notes
----
a.test
ad*.b.test
=> a.test ! left out 1 host name with a character
----
set as=allow
A.1
bad..test
=> A.1 ! no host name has
----
a.test
b.test allow
allow c.test
=> a.test ! left out 2 host names that the file lets in
----
block a.test
block A.1
block b.test
=> a.test A.1 b.test
----
Source: https://feeds.test/list
a.test
b.test
=> a.test b.test ! from notes
----
## Block
a.test

## Allowlist
b.test
=> refused ! its names stand in 2 places
----
## Block
A.1

## Allowlist
B.1
=> refused ! 2 places
----
weiger a.test
weiger b.test
laat toe c.test
laat toe d.test
=> refused ! its names stand in 2 places
----
Bad IPs
A.1

Bad domains
a.test
b.test

Files
setup.exe
=> A.1 a.test b.test
----
Access is denied for
A.1
https://help.test/
=> refused ! may be an error message
----
Attackers
A.1

Victims
a.test
=> A.1 ! left out 1 host name from sets or columns
----
set field=attackers
Attackers
A.1

Victims
B.1
a.test
=> A.1
----
[allowed]
a.test
=> refused ! says the opposite
----
feeds.test is down for maintenance
=> refused ! may be an error message
----
set as=search
Attackers
A.1

Victims
a.test
=> A.1 a.test ! every address and name
----
set as=search
# from https://feeds.test/, mirrored at B.1
a.test
=> B.1 a.test ! every address and name"#;

pub(super) const PROGRAMS: &str = r#"
127.0.0.1 localhost localhost.localdomain
::1 ip6-localhost
fe80::1%lo0 localhost
255.255.255.255 broadcasthost
0.0.0.0 0.0.0.0
0.0.0.0 a.test b.TEST # c.test
:: d.test
0.0.0.0 local.test
127.0.0.1<tab>e.test
A.9 f.test
A.1
=> =a.test =b.test =d.test =local.test =e.test A.1 ! that the file lets in
----
set format=hosts
Not Found
=> refused ! no address, prefix, range or host name
----
A.1 mail.test
A.2 web.test
=> A.1 A.2
----
[Adblock Plus 2.0]
! Homepage: https://home.test/
||a.test^
||b.test^$important
||A.1^
A.2
plain.test
0.0.0.0 sunk.test
||x.ok.a.test^
@@||ok.a.test^|
=> *a.test *b.test A.1 A.2 plain.test =sunk.test -*ok.a.test
----
||a.test^
||b.test/ads.js
||c.test^$third-party
||ad*.d.test^
||e.test
news.test##.banner
-banner.gif
=> *a.test ! left out 6 host names from rules with a path
----
||b.test^$badfilter
||a.test^
||b.test^
||c.test^$important
||c.test^$badfilter
||d.test^$important
||d.test^$badfilter,important
@@||x.a.test^
@@||x.a.test^$badfilter
||A.1^
||A.1^$badfilter
=> *a.test *c.test
----
||a.test^
@@|a.test^
@@|x.a.test|
|b.test^
|c.test^
@@|c.test^
=> *a.test -=a.test -=x.a.test =b.test -=c.test
----
||a.test^
||b.test^
@@||b.test
@@x.a.test^
=> *a.test -*b.test -*x.a.test ! a pattern
----
||a.test^$important
@@||x.a.test^
@@||y.a.test^$important
||x.b.test^$important
@@||b.test^
=> *a.test -*y.a.test *x.b.test -*b.test
----
set as=allow
@@||a.test^
=> *a.test
----
@@||a.test^
=> refused ! An allowlist is given with -a
----
no-resolv
address=/a.test/
address=/b.test/.c.test/A.1 # like d.test
address=/*.e.test/#
local=/f.test/
server=/g.test/
server=/ok.a.test/#
server=/corp.test/B.53
=> a.test b.test c.test <e.test f.test g.test -*ok.a.test -*corp.test
----
server:
  local-zone: "a.test." always_nxdomain
  local-zone: b.test redirect
  local-data: "b.test. A 0.0.0.0"
  local-data: 'c.test. 60 IN A 0.0.0.0'
  local-data: "c.test. AAAA ::"
  local-zone: "ok.a.test" transparent
  local-data: "printer.test. A A.1"
=> a.test b.test =c.test -*ok.a.test ! left out 1 host name
----
$TTL 300
@ IN SOA ns.zone.test. admin.zone.test. ( ; serial (of today)
  7 3600
  600 86400 300 )
  IN NS ns.zone.test.
a.test CNAME .
*.b.test 60 IN CNAME *.
c.test A B.1
       AAAA ::1
       TXT "why ("
d.test IN 1h cname garden.test.
ok.b.test CNAME rpz-passthru.
old.b.test CNAME old.b.test.
=> =a.test <b.test =c.test =d.test -=ok.b.test -=old.b.test
----
$ORIGIN .
rpz.test IN SOA ns.test. admin.test. 7 3600 600 86400 300
$ORIGIN test.rpz.test.
a CNAME .
$ORIGIN b
@ CNAME .
C.test.RPZ.test. CNAME .
ns.test.rpz-nsdname.rpz.test. CNAME .
=> =a.test =b.test =c.test ! of clients or name servers
----
30.0.113.0.203.rpz-ip CNAME .
32.3.113.0.203.rpz-ip CNAME rpz-passthru.
48.zz.db8.2001.rpz-ip CNAME .
128.1.zz.db9.2001.rpz-ip CNAME rpz-drop.
33.1.113.0.203.rpz-ip CNAME .
=> A.0-A.2 2001:db8::/48 2001:db9::1 ! longer than the address
----
$TTL 300
@ IN SOA localhost. hostmaster.localhost. 1 3600 600 604800 300
@ IN NS localhost.
=>
----
#fields<tab>meta.source<tab>indicator<tab>indicator_type
feed.test<tab>a.test<tab>Intel::DOMAIN
feed.test<tab>A.0/24<tab>Intel::SUBNET
feed.test<tab>b.test/a.zip<tab>Intel::URL
feed.test<tab>B.1/a.zip<tab>Intel::URL
feed.test<tab>invoice.zip<tab>Intel::FILE_NAME
feed.test<tab>B.2<tab>Intel::SOFTWARE
feed.test<tab>d41d8cd98f00b204e9800998ecf8427e<tab>Intel::JA3
=> a.test A.0/24 /b.test B.1
----
#fields<tab>indicator<tab>indicator_type
a.test<tab>Intel::DOMAIN
b.test<tab>Intel::HOST
=> a.test ! left out 1 host name whose indicator_type is not known
----
#fields<tab>indicator<tab>indicator_type
a.test<tab>Intel::DOMAIN
b.test<tab>Intel::ADDR
=> a.test ! not a valid
----
deny from A.1
deny from spam.test
=> A.1 ! of clients or name servers"#;

pub(super) const RECORDS: &str = r#"
ip,reverse_dns
A.1,host.isp.test
=> A.1
----
set field=ip,domain
ip,domain
A.1,a.test
=> A.1 a.test
----
ip,domain
A.1,
,a.test
=> A.1 ! left out 1 host name from sets or columns
----
a.test,malware
A.1,scanner
=> a.test A.1
----
Domain;Seen;File;Comment
a.test;2026-05-01;setup.exe;bank.test
"b[.]test, c.test";2026-05-02;a.dll;shop.test
d.test (like e.test);2026-05-03;;
=> a.test b.test c.test d.test
----
indicator,type
invoice.zip,filename
a.test,domain
=> a.test
----
1,a.test
2,b.test
=> a.test b.test
----
first,second
a.test,b.test
=> refused ! its names stand in 2 places
----
set field=dns.question.name
host.name,dns.question.name
pc.test,a.test
=> a.test
----
domain,action
a.test,block
b.test,allow
=> a.test ! marked as
----
domain,status
a.test,kwaad
b.test,goed
=> refused ! `status` has a value
----
indicator,status
A.1,online
a.test,kwaad
b.test,goed
=> A.1 ! a status that is not known
----
["a.test", "A.1", "x.y.b.test"]
=> A.1 x.y.b.test a.test
----
{"status": "ok", "source": "https://feeds.test/", "ips": ["A.1"],
"domains": ["a.test"],
"urls": ["http://b.test/x"], "files": ["setup.exe"]}
=> A.1 a.test /b.test
----
{"ips": ["A.1"], "victims": ["a.test"]}
=> A.1 ! left out 1 host name from sets or columns
----
[{"ip": "A.1", "host": "a.test", "names": ["x.y.b.test"], "whois": {"domain": "c.test"}}]
=> A.1
----
{"A.1": {"host": "a.test"}, "A.2": {"host": "b.test"}}
=> A.1 A.2
----
[{"url": "http://A.1/x", "link": "https://feeds.test/1"},
{"url": "http://a.test/x", "link": "https://feeds.test/2"}]
=> A.1 /a.test
----
{"domain": "a.test", "comment": "bank.test"}
{"domain": "b.test", "enabled": false}
{"domain": "c.zip", "type": "file_name"}
=> a.test ! marked as
----
set where=kind=c2
[{"domain": "a.test", "kind": "c2"}, {"domain": "b.test", "kind": "ads"}, {"domain": "c.test"}]
=> a.test
----
set where=kind=c2
[{"ip": "A.1", "tags": [{"link": "https://a.test/", "kind": "c2"}]}, {"ip": "A.2"}]
=> A.1
----
set field=domain
[{"ip": "A.1", "domain": "a.test"}]
=> a.test
----
{"deny": ["a.test"], "allow": ["b.test"]}
=> refused ! its names stand in 2 places
----
{"message": "Not Found", "documentation_url": "https://docs.test/rest"}
=> refused ! no address
----
set where=kind=c2
{"message": "Not Found", "documentation_url": "https://docs.test/rest"}
=> refused ! no address
----
{"data": [], "self": "https://feeds.test/api"}
=>
----
{"Event": {"info": "report.test", "Attribute": [
{"type": "domain", "to_ids": true, "value": "a.test", "comment": "bank.test"},
{"type": "hostname|port", "to_ids": true, "value": "b.test|443"},
{"type": "url", "to_ids": true, "value": "c.test/a.zip"},
{"type": "domain", "to_ids": false, "value": "d.test"},
{"type": "link", "to_ids": false, "value": "https://blog.test/post"}]}}
=> a.test b.test /c.test ! left out 1 host name whose to_ids is false
----
{"objects": [
{"type": "indicator", "pattern": "[domain-name:value = 'a.test' OR url:value = 'https://b.test/']"},
{"type": "indicator", "revoked": true, "pattern": "[domain-name:value = 'c.test']"},
{"type": "indicator", "pattern": "[file:name = 'invoice.zip']"},
{"type": "identity", "name": "vendor.test"}]}
=> a.test =b.test ! revoked
----
set where=kind=c2
- domain: a.test
  kind: c2
- domain: b.test
  kind: ads
=> a.test
----
title: Bad hosts
domains: [a.test, b.test]
=> a.test b.test"#;

#[test]
fn lines_give_the_names_that_stand_where_an_entry_does() {
    check(LINES);
}

#[test]
fn each_program_gives_the_names_that_it_blocks() {
    check(PROGRAMS);
}

#[test]
fn rows_and_objects_give_no_name_from_another_column() {
    check(RECORDS);
}

#[test]
fn a_name_is_in_force_from_its_start_until_its_end() {
    let text = r#"{"objects": [
        {"type": "indicator", "pattern": "[domain-name:value = 'always.test']"},
        {"type": "indicator", "pattern": "[domain-name:value = 'ends.test']", "valid_until": "2030-01-01T00:00:00Z"},
        {"type": "indicator", "pattern": "[domain-name:value = 'starts.test']", "valid_from": "2030-01-01T00:00:00Z"}]}"#;
    let list = read_with(text, &[]).unwrap();
    assert_eq!(entries(&list), ["2 always.test", "3 ends.test"]);
    assert_eq!(list.doubts().len(), 1);
    let change = Timestamp::new(1_893_456_000, 0);
    assert_eq!(list.next_change(), Some(change));
    let later = list.as_of(change);
    assert_eq!(entries(&later), ["2 always.test", "4 starts.test"]);
    assert_eq!(
        (later.added_and_removed(&list), later.doubts().len()),
        ([1, 1], 0)
    );
}

#[test]
fn a_new_version_may_lose_neither_its_addresses_nor_its_names() {
    let version = |addresses: u32, names: u32| {
        let addresses = (0..addresses).map(|last| format!("203.0.113.{last}\n"));
        let names = (0..names).map(|number| format!("n{number}.test\n"));
        read(String::from_iter(addresses.chain(names))).unwrap()
    };
    for (earlier, later, objection) in [
        ((0, 200), (0, 100), None),
        ((0, 200), (0, 99), Some("from 200 entries to 99")),
        ((0, 5), (0, 0), Some("from 5 entries to 0")),
        (
            (200, 900),
            (9, 900),
            Some("from 200 entries of addresses to 9"),
        ),
        ((250, 200), (250, 9), Some("from 200 host names to 9")),
        ((2, 0), (0, 1), Some("from 2 entries of addresses to 0")),
        ((2, 2), (0, 2), None),
        ((2, 0), (2, 900), None),
    ] {
        let found =
            version(later.0, later.1).objection_to_following(&version(earlier.0, earlier.1));
        assert_eq!(
            found,
            objection.map(|words| format!("it has shrunk {words}"))
        );
    }
    assert_eq!(version(3, 7).added_and_removed(&version(2, 9)), [1, 2]);
}

#[test]
fn no_cut_or_swap_in_a_list_of_names_panics() {
    let mut rng = fastrand::Rng::with_seed(29);
    for case in [LINES, PROGRAMS, RECORDS]
        .iter()
        .flat_map(|cases| cases.split("\n----\n"))
    {
        for _ in 0..5 {
            let mut text = case
                .split("\n=>")
                .next()
                .unwrap()
                .replace("<tab>", "\t")
                .into_bytes();
            let (from, to) = (rng.usize(..text.len()), rng.usize(..text.len()));
            text.swap(from, to);
            text.remove(from);
            let names = read(&text).map(|list| list.names);
            for entry in names.iter().flat_map(|names| names.iter()) {
                let normal = crate::base::host_name::HostName::parse(entry.name).unwrap();
                assert_eq!(normal.as_bytes(), entry.name);
            }
        }
    }
}

#[test]
fn a_name_that_a_file_only_mentions_is_never_blocked_and_a_pattern_is_told() {
    for (text, names, has_doubt) in [
        ("a.test\nnews.test##.ad\n", "a.test", true),
        ("a.test\n+.b.test\n", "a.test", true),
        ("a.test\n(\\.|^)b\\.test$\n", "a.test", true),
        (
            "0.0.0.0 a.test\n0.0.0.0 b.test\n192.0.2.5 nas.test\n",
            "=a.test =b.test",
            true,
        ),
        (
            "The loader calls 192.0.2[.]1 and a[.]test, as vendor.test says of hxxps://chat[.]test/+x too.\n",
            "a.test /vendor.test /chat.test",
            false,
        ),
    ] {
        let list = read(text).unwrap();
        let loaded = Vec::from_iter(list.names.iter().map(spelled));
        assert_eq!(loaded.join(" "), names, "{text}");
        assert_eq!(!list.doubts().is_empty(), has_doubt, "{text}");
    }
}
