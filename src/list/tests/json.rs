pub(super) const CASES: &str = r#"
[{"ip": "A.1", "RuleAction": "deny"}, {"ip": "B.1", "rule_action": "allow"}]
=> A.1 ! opposite
----
set where=simulated=false
[{"scope": "Ip", "type": "ban", "value": "A.1", "simulated": false},
 {"scope": "Ip", "type": "ban", "value": "B.1", "simulated": true}]
=> A.1
----
{"prefixes": [{"ip_prefix": "A.0/24"}], "ipv6_prefixes": [{"ipv6_prefix": "2001:db8::/32"}], "version": "1.0.0.0"}
=> A.0/24 2001:db8::/32
----
[{"sensor": "B.1", "attacker": "A.1"}]
=> refused ! --set 'test.field=[].sensor' (1 entry, first on line 1)
----
{"bad": ["A.1"], "ours": ["2001:db8::1"]}
=> refused ! 2 places
----
{"A.1": {"resolver": "B.1"}}
=> refused ! 2 places
----
{"whitelist": ["B.1"]}
=> refused ! says the opposite
----
[{"ip": "B.1", "classification": "benign"}, {"ip": "A.1", "classification": "malicious"}, {"ip": "B.2", "intel": {"tags": ["benign"]}}]
=> A.1 ! left out 2 addresses marked
----
[{"ip": "A.1", "rating": "malicious"}, {"ip": "B.1", "rating": "legitimate"}]
=> A.1 ! left out 1 address marked
----
[{"ip": "A.1", "action": "sperren"}, {"ip": "B.1", "action": "erlauben"}]
=> refused ! where=action=sperren
----
{"error": "quota exceeded", "client_ip": "B.1"}
=> refused ! error message
----
{"success": false, "client_ip": "B.1"}
=> refused ! error message
----
[{"cidr": "A.0/24", "RuleAction": "deny"}, {"cidr": "0.0.0.0/0", "RuleAction": "deny"}, {"cidr": "::/0"}]
=> A.0/24 ! any address
----
[{"first_ip": "198.18.0.1", "last_ip": "A.9"}]
=> refused ! field=[].first_ip-[].last_ip
----
{"status": "ok", "ips": ["A.1", "B.1 (office)"]}
=> A.1 ! among other words
----
[{"ip": "A.1", "malicious": true}, {"ip": "B.1", "malicious": false}]
=> A.1 ! marked as
----
set as=search
[{"ip": "A.1", "note": "with A.2"}, {"ip": "A.3", "enabled": false}]
=> A.1 A.2 A.3 ! searched for
----
set as=search
[{"type": "ip-dst", "value": "A.1", "to_ids": true}, {"type": "ip-dst", "value": "B.1", "to_ids": false}]
=> A.1 ! to_ids is false
----
{"objects": [{"type": "indicator", "pattern": "[ipv4-addr:value ISSUBSET 'B.0/24' AND ipv4-addr:value != 'B.1']"},
{"type": "indicator", "pattern": "[ipv4-addr:value = 'B.2']", "valid_until": "2020-01-01T00:00:00"},
{"type": "indicator", "pattern": "[ipv4-addr:value = 'B.3']", "valid_until": "2020-01-01"},
{"type": "indicator", "pattern": "[ipv4-addr:value = 'B.4']", "valid_until": "soon"},
{"type": "indicator", "pattern": "[ipv4-addr:value = 'B.5']", "id": "a"}, {"type": "indicator", "id": "a", "revoked": true},
{"type": "indicator", "pattern": "[ipv4-addr:value = 'A.1']"}]}
=> A.1 ! is no time
----
{"release": "10.0.300.1", "ips": ["198.18.0", "A.1"]}
=> A.1 ! not a valid
----
set format=json
{"Event": {"Attribute": [{"type": "target-machine", "value": "B.1"}]}}
=> B.1
----
{"Event": {"Attribute": [{"type": "ip-dst", "value": "A.1", "to_ids": true}, {"type": "target-machine", "value": "B.1", "to_ids": false}]}}
=> A.1 ! --set test.field=value ends
----
set field=attacker
[{"sensor": "B.1", "attacker": "A.1"}]
=> A.1
----
set field=[].ip
[{"ip": "A.1", "sensor": {"ip": "B.1"}}]
=> A.1
----
set field=nope
[{"ip": "A.1"}]
=> refused ! has some at `[].ip`
----
[{"ip": "A.1", "indicator": "A.1", "link": "https://example.com/A.1", "about": "A.1 scans"}]
=> A.1
----
[{"ip": "A.1", "reference": "http://B.1/x", "about": "seen by B.2."}]
=> A.1 ! left out 2 addresses
----
[{"url": "http://A.1/x", "reporter": "B.1"}]
=> refused ! 2 places
----
{"deny": ["A.1"], "allowList": ["B.1"], "policy": "allow", "rules": [{"ip": "B.2", "enabled": false}]}
=> refused ! allowList[]' (1 entry, first on line 1) though its name
----
{"default": "x", "rules": [{"action": "deny", "from": ["A.1"]}, {"from": ["B.1"], "action": "permit"}, {"ip": "B.2", "isWhitelisted": true}]}
=> A.1 ! left out 2
----
set field=allow[]
{"deny": ["A.1"], "allow": ["B.1"]}
=> B.1
----
{"A.1": {"score": 5}, "A.2": "scanner", "B.1": "allow", "B.2": {"action": "allow"}}
=> A.1 A.2 ! left out 2
----
{"17": [{"ioc_value": "A.1:443"}], "18": [{"ioc_value": "bad.example.com"}], "19": [{"ioc_value": "http://A.2/"}]}
=> A.1 A.2 bad.example.com
----
[{"start": "A.1", "end": "A.9"}, {"end": "B.9", "start": "B.1"}]
=> B.1-B.9 A.1-A.9
----
set field=[].a-b
[{"a": "A.1", "b": "A.9"}]
=> A.1-A.9
----
[{"net": "A.0", "prefixLength": 24}, {"net": "B.0", "mask": "255.255.255.128"}, {"net": "198.18.0.0/16", "mask": "255.255.0.0"}]
=> 198.18.0.0/16 B.0/25 A.0/24
----
[{"ip": "A.0", "count": 256}]
=> refused ! field=[].ip/count
----
[["A.1", 10], ["A.2", 7]]
=> A.1 A.2
----
[["A.1", "A.9"]]
=> refused ! 2 places
----
set where=region=eu
{"values": [{"properties": {"prefixes": ["A.1", "A.2"]}, "region": "EU"}, {"region": "us", "properties": {"prefixes": ["B.1"]}}, {"properties": {"prefixes": ["B.2"]}}]}
=> A.1 A.2
----
set where=tags=c2
set where=geo.country=NL
[{"ip": "A.1", "tags": ["x", "c2"], "geo": {"country": "NL"}}, {"ip": "B.1", "tags": ["x"], "geo": {"country": "NL"}}, {"ip": "B.2", "tags": ["c2"], "geo": {"country": "BE"}}, {"tags": ["c2"], "geo": {"country": "NL"}}, {"ip": "B.3"}]
=> A.1
----
set where=regoin=eu
[{"ip": "A.1", "region": "eu"}]
=> refused ! regoin
----
{"count": 0, "data": [], "next": null}
=>
----
{"data": [], "error": "rate limit"}
=> refused ! no address
----
{"data": ["A.1"], "links": {"next": "https://example.com/?page=2"}}
=> refused ! one page
----
{"data": ["A.1"], "next": "2"}
{"data": ["A.2"], "next": null}
=> A.1 A.2
----
["A.1" "A.2"]
=> refused ! broken JSON
----
["A.1",]
=> refused ! broken JSON
----
{"Event": {"info": "with B.9", "Attribute": [
{"type": "ip-dst|port", "value": "A.1|443", "to_ids": true, "comment": "near B.8",
 "ShadowAttribute": [{"type": "ip-dst", "value": "B.7", "to_ids": true}]},
{"type": "domain|ip", "value": "c2.example.com|A.2", "to_ids": "1"},
{"type": "url", "value": "A.3/gate.php"},
{"type": "domain", "value": "c2.example.com"}],
"Object": [{"name": "ip-port", "Attribute": [{"type": "ip-src", "value": "A.4", "to_ids": true}]}]}}
=> A.1 A.2 c2.example.com A.3 c2.example.com A.4
----
{"response": {"Attribute": [{"type": "ip-dst", "value": "A.1", "to_ids": true}, {"type": "ip-dst", "value": "B.1", "to_ids": "0"}, {"type": "ip-dst", "value": "B.2", "to_ids": true, "deleted": true}]}}
=> A.1 ! where=to_ids=true,false
----
set where=to_ids=true,false
[{"type": "ip-dst", "value": "A.1", "to_ids": true}, {"type": "ip-dst", "value": "B.1", "to_ids": false}]
=> B.1 A.1
----
{"Event": {"Attribute": [{"type": "ip-dst", "value": "A.1"}], "Object": [{"Attribute": [{"type": "ip-dst", "value": "B.1"}], "deleted": true}]}}
=> A.1 ! left out 1
----
{"objects": [
{"type": "indicator", "pattern": "[ipv4-addr:value = 'A.1' OR ipv6-addr:value='2001:db8::/32']", "valid_until": "2030-01-01T00:00:00.000Z"},
{"pattern": "[ipv4-addr:value IN ('A.2', 'A.3')] OR [ipv4-addr:value ISSUBSET 'A.8/30']", "type": "indicator"},
{"type": "indicator", "pattern": "[network-traffic:dst_ref.type = 'ipv4-addr' AND network-traffic:dst_ref.value = 'A.20' AND network-traffic:dst_port = 80]"},
{"type": "indicator", "pattern": "[url:value = 'http://A.21/it\\'s']"},
{"type": "indicator", "pattern": "[domain-name:value = 'example.com' AND domain-name:resolves_to_refs[*].value = 'A.22']"},
{"type": "ipv4-addr", "value": "A.1"},
{"type": "note", "content": "B.1"}], "type": "bundle"}
=> A.1 2001:db8::/32 A.2 A.3 A.8/30 A.20 A.21 A.22 example.com
----
{"type": "bundle", "objects": [
{"type": "indicator", "id": "a", "pattern": "[ipv4-addr:value = 'B.1']"},
{"type": "indicator", "id": "a", "pattern": "[ipv4-addr:value = 'B.1']", "revoked": true},
{"type": "indicator", "pattern": "[ipv4-addr:value = 'B.2']", "valid_until": "2026-01-01T00:00:00Z"},
{"type": "indicator", "pattern": "[ipv4-addr:value = 'B.3']", "indicator_types": ["benign"]}]}
=> ! left out 2 addresses that the source
----
{"more": false, "next": "2", "objects": [
{"type": "indicator", "id": "a", "modified": "2026-01-01T00:00:00.25Z", "pattern": "[ipv4-addr:value = 'B.1']"},
{"type": "indicator", "id": "a", "modified": "2026-01-01T00:00:00.5Z", "pattern": "[ipv4-addr:value = 'A.1']"},
{"type": "indicator", "id": "b", "modified": "2026-02-01T00:00:00Z", "pattern": "[domain-name:value = 'example.com']"},
{"type": "indicator", "id": "b", "modified": "2026-01-01T00:00:00Z", "pattern": "[ipv4-addr:value = 'B.2']"},
{"type": "indicator", "id": "c", "valid_from": "2099-01-01T00:00:00Z", "pattern": "[ipv4-addr:value = 'B.3']"}]}
=> A.1 example.com ! still to come
----
{"type": "bundle", "objects": [
{"type": "indicator", "pattern": "[ipv4-addr:value != 'B.1' AND ipv4-addr:value NOT IN ('B.2')]"},
{"type": "indicator", "pattern": "[network-traffic:src_ref.value = 'B.3' AND network-traffic:dst_ref.value = 'B.4']"},
{"type": "ipv4-addr", "value": "B.5"}]}
=> ! left out 5 addresses from notes
----
{"deleted": [{"scope": "Ip", "type": "ban", "value": "B.1", "duration": "-1s"}], "new": [{"scope": "Range", "type": "ban", "value": "A.0/24", "duration": "1h"}]}
=> A.0/24
----
[{"decisions": [{"scope": "Ip", "type": "ban", "value": "A.1", "duration": "1h"}, {"scope": "Ip", "type": "captcha", "value": "B.1"}, {"scope": "Ip", "type": "ban", "value": "B.2", "duration": "-5m"}],
"source": {"ip": "A.1", "range": "A.0/24", "scope": "Ip", "value": "A.1"}}]
=> A.1 ! no ban
----
{"new": null, "deleted": null}
=>
----
null
=>
----
{"nftables": [{"metainfo": {"version": "1.0.6"}}, {"set": {"name": "bad", "type": "ipv4_addr", "elem": ["A.1", {"prefix": {"addr": "A.4", "len": 30}}, {"range": ["A.10", "A.12"]}, {"elem": {"val": "A.20", "timeout": 5}}]}}]}
=> A.1 A.4/30 A.10-A.12 A.20
----
{"nftables": [{"set": {"name": "bad", "elem": ["A.1"]}}, {"set": {"name": "office", "elem": ["B.1"]}}, {"set": {"name": "whitelist", "elem": ["B.2"]}}, {"rule": {"expr": [{"match": {"right": "B.3"}}]}}]}
=> refused ! --set test.field=bad
----
{"nftables": [{"set": {"name": "s", "elem": ["B.1"]}}, {"rule": {"expr": [{"match": {"right": "@s"}}, {"accept": null}]}}]}
=> refused ! rules in nft's JSON are not read
----
{"nftables": [{"rule": {"expr": [{"match": {"right": "B.1"}}, {"accept": null}]}}]}
=> refused ! rules in nft's JSON are not read
----
{"nftables": [{"map": {"name": "m", "map": "verdict", "elem": [["B.1", {"accept": null}]]}}]}
=> refused ! rules in nft's JSON are not read
----
{"nftables": [{"set": {"name": "s", "elem": [{"concat": ["B.1", 22]}]}}, {"set": {"name": "bad", "elem": ["A.1"]}}]}
=> A.1 ! left out 1 address
----
set where=name=bad
{"nftables": [{"table": {"name": "t"}}, {"set": {"name": "bad", "elem": ["A.1"]}}, {"set": {"name": "office", "elem": ["B.1"]}}]}
=> A.1
----
[{"name": "bad", "type": "bitmap:ip", "header": {"range": "A.0-A.255"}, "members": [{"elem": "A.1"}, {"elem": "A.2", "nomatch": true}]}]
=> A.1 ! left out 1
"#;

#[test]
fn each_is_read_by_its_format_or_its_paths_or_the_user_is_told() {
    super::check(CASES);
}

#[test]
fn an_indicator_is_in_force_from_its_start_until_its_end() {
    let text = r#"{"type": "bundle", "objects": [
{"type": "indicator", "pattern": "[ipv4-addr:value = '203.0.113.1']", "valid_until": "2030-01-01T00:00:00Z"},
{"type": "indicator", "pattern": "[ipv4-addr:value = '203.0.113.2']", "valid_from": "2020-01-01T00:00:00Z"},
{"type": "indicator", "pattern": "[ipv6-addr:value = '2001:db8::/32']", "valid_from": "2029-01-01T00:00:00Z", "valid_until": "2031-01-01T00:00:00Z"}]}"#;
    let mut list = super::read_with(text, &[]).unwrap();
    let mut history = vec![super::entries(&list).join(", ")];
    while let Some(time) = list.next_change() {
        list = list.as_of(time);
        let year = time.civil().unwrap().year();
        history.push(format!("{year}: {}", super::entries(&list).join(", ")));
    }
    assert_eq!(
        history,
        [
            "2 203.0.113.1, 3 203.0.113.2",
            "2029: 2 203.0.113.1, 3 203.0.113.2, 4 2001:db8::/32",
            "2030: 3 203.0.113.2, 4 2001:db8::/32",
            "2031: 3 203.0.113.2"
        ]
    );
}
