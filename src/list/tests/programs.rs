//! The configurations of firewalls and servers.

pub(super) const CASES: &str = r#"
*nat
-A POSTROUTING -s B.0/24 -o eth0 -j MASQUERADE
-A PREROUTING -s A.0/24 -j RETURN
COMMIT
*filter
:INPUT ACCEPT [0:0]
[3:120] -A INPUT -s A.1/32 -m comment --comment "seen by B.9, allow never" -j DROP
-A INPUT -s A.2,A.3 -m conntrack --ctstate NEW -j REJECT --reject-with tcp-reset
-A INPUT -m iprange --src-range A.10-A.12 -j DROP
-A INPUT -s B.1 -j LOG
-A INPUT -s B.2 -p tcp -m tcp --dport 22 -j DROP
-A INPUT ! -s B.3 -j DROP
-A INPUT -s B.4 -d B.5 -j DROP
-A OUTPUT -d B.6 -j DROP
-A OUTPUT -s B.7 -j DROP
COMMIT
=> A.1 A.2 A.3 A.10-A.12 ! neither drop nor pass
----
-A INPUT -p tcp -m multiport --dports 22 -j f2b-sshd
-A INPUT -s B.1 -j OURS
-A INPUT -s A.2 -j THEIRS
-A INPUT -s B.2 -j LIMIT
-A INPUT -s A.3 -j WATCH
-A INPUT -s A.3 -j DROP
-A INPUT -s B.3 -j LOOP
-A OURS -j ACCEPT
-A THEIRS -m limit --limit 1/s -j LOG
-A THEIRS -j DROP
-A LIMIT -m limit --limit 1/s -j RETURN
-A LIMIT -j DROP
-A WATCH -j LOG
-A WATCH -j RETURN
-A LOOP -j LOOP
-A f2b-sshd -s A.1/32 -j REJECT --reject-with icmp-port-unreachable
-A f2b-sshd -j RETURN
=> A.2 A.3 A.1 ! lets in
----
-A INPUT -j OFFICE
-A INPUT -s A.0/30 -j DROP
-A INPUT -s A.2 -j ACCEPT
-I INPUT -s A.3 -p tcp --dport 22 -j ACCEPT
-A OFFICE -s A.0 -j ACCEPT
=> A.1-A.2 ! lets in
----
set as=allow
-A INPUT -s B.1 -j DROP
-A INPUT -s B.0/31 -j ACCEPT
=> B.0 ! keeps out
----
set as=label
-A INPUT -s A.1 -j DROP
-A INPUT -s B.1 -j ACCEPT
=> refused ! field=passed
----
-A INPUT -i eth0 -s 192.168.0.0/16 -j DROP
-A INPUT ! -i lo -s A.1 -j DROP
=> A.1 ! private networks
----
-A INPUT -s A.1 -p tcp --dport 22 -j DROP
=> refused ! field=partly-dropped
----
-A INPUT -s A.1 -j ELSEWHERE
=> refused ! field=ELSEWHERE
----
#!/bin/sh
BAD="A.1 A.2"
iptables -D INPUT -s A.3 -j DROP; iptables -I INPUT -s A.3 -j DROP
$IPT -A INPUT -s $BAD -j DROP
ipset -N office hash:ip
ipset -exist add office B.2
ipset add f2b-sshd A.4
iptables -A INPUT -m set --match-set office src -j ACCEPT
iptables -A INPUT -p tcp --dport 22 -m set --match-set f2b-sshd src -j REJECT
=> A.1 A.2 A.3 A.4 ! lets in
----
all=" \
A.1 \
A.2"
for ip in $all; do iptables -I INPUT -s ${ip} -j DROP; done
=> A.1 A.2
----
while read ip; do iptables -I INPUT -s $ip -j DROP; done <<< "A.1"
=> refused ! format=prose
----
-A INPUT -s A.1,B.0/33 -j DROP
=> A.1 ! prefix length
----
Chain INPUT (policy ACCEPT)
target     prot opt source               destination
DROP       all  --  A.1          0.0.0.0/0
REJECT     all  --  A.2          anywhere     reject-with icmp-port-unreachable
DROP       tcp  --  B.2          0.0.0.0/0    tcp dpt:22
ACCEPT     all  --  B.1          0.0.0.0/0
=> A.1 A.2 ! lets in
----
create bad bitmap:ip range A.0-A.255
add bad A.0/30 timeout 5 comment "like B.1"
add bad A.1 nomatch
add bad B.1,tcp:80
=> A.0 A.2/31 ! some ports
----
create nets hash:ip family inet netmask 24
add nets A.0
add nets B.7
=> A.0/24 B.0/24
----
create bad hash:ip
add bad A.1
create bad6 hash:ip family inet6
add bad6 2001:db8::1
=> A.1 2001:db8::1
----
Name: bad
Type: hash:net
Members:
A.1

Name: office
Type: hash:net
Members:
B.1
=> refused ! field=office (1 entry, first on line 9)
----
table inet filter {
	set bad {
		type ipv4_addr
		flags interval,timeout
		elements = { A.1 timeout 1h expires 3m, A.4 - A.6 comment "x",
			     A.8/30, A.20,
			     A.30 }
	}
}
=> A.1 A.4-A.6 A.8/30 A.20 A.30
----
define worst = { A.9 }
table inet filter {
	set bad { type ipv4_addr; elements = { A.0/30, $worst } }
	set office { elements = { A.1,
			B.2 } }
	set unused { elements = { B.7 } }
	set addr-set-sshd { elements = { A.20 } }
	chain in {
		type filter hook input priority 0; policy drop;
		ip saddr @office counter packets 0 bytes 0 accept comment "ours"
		iifname "eth0" ip saddr @bad log prefix "bad " drop
		tcp dport { 22 } ip saddr @addr-set-sshd reject with icmp port-unreachable
		ip saddr { A.30,
			A.31 } jump out
		ip saddr != B.6 drop
		ip saddr B.8 tcp dport 22 drop
		ip saddr B.9 masquerade
	}
	chain out { counter drop; }
}
=> A.9 A.0 A.2/31 A.20 A.30 A.31 ! not those of the entries
----
set field=set office
set bad { elements = { A.1 } }
set office { elements = { B.1 } }
=> B.1
----
nft add set inet t bad '{ type ipv4_addr; }'
nft add element inet t bad '{ A.1, A.2 }'
nft insert rule inet t input ip saddr @bad drop
=> A.1 A.2
----
elements = { A.1 . 22, A.2 . 443 }
=> refused ! some ports
----
elements = { A.1 : drop, B.1 : accept, A.2 : drop }
=> A.1 A.2 ! lets in
----
set empty {
	type ipv4_addr
}
=>
----
ext_if = "em0"
friends = "{ B.1, B.2 }"
table <office> { B.3 }
table <bad> persist { A.0/30, \
    !A.1, 198.18/16,
    B.256 }
table <martians> const { 10/8 }
nat on $ext_if from B.4 to any -> ($ext_if)
pass in quick from <office>
block in quick on $ext_if from { <bad> <martians> } to $ext_if
block in proto tcp from B.5 to any port 22
block from { A.8/31,
   A.20 }
pass in from { $friends A.9 }
=> A.0 A.2/31 198.18.0.0/16 A.8 A.20 ! not a valid
----
table <office> { B.1 }
pass in quick from <office>
=> refused ! lets in
----
table <bad> { A.1 }
pass in from ! <bad>
block in quick from <bad>
=> A.1
----
/ip address
add address=B.9/24 interface=ether1
/ip firewall address-list
add address=A.1 comment="seen with B.1" list=bad
add address=A.2-A.9 comment=a-long-note \
    list=bad
add address=A.\
    10 list=bad
add address=B.2 disabled=yes list=bad
add address=B.3 list=office
/ip firewall filter
add chain=input src-address-list=office
add action=drop chain=input src-address-list=bad
add action=drop chain=input dst-port=22 protocol=tcp src-address=B.4
=> A.1 A.2-A.9 A.10 ! switches off
----
set where=list=bad
add list=bad address=A.1
add list=office address=B.1
=> A.1
----
:do { add address=A.1 list=bad } on-error={}
:do { add address=B.1 list=office } on-error={}
=> refused ! 2 places
----
interface Gi0/1
 ip address B.9 255.255.255.0
access-list 1 permit A.0 0.0.0.255
ip access-list extended BAD
 remark ours is B.1
 ! so is B.2
 10 deny ip A.0 0.0.0.3 any log
 20 deny ip host A.9 any
 25 deny ip 10.0.0.0 0.255.255.255 any
 30 deny tcp host B.4 any eq 22
 50 deny ip B.0 0.0.255.0 any
access-list O extended deny ip host B.1 any inactive
=> A.0/30 A.9 ! gaps
----
10 deny   A.0, wildcard bits 0.0.0.255 (3 matches)
=> A.0/24
----
deny ip 240.0.0.0 15.255.255.255 any
=> 240.0.0.0/4
----
object-group network BAD
 description as B.1 saw them
 network-object host A.1
 network-object A.4 255.255.255.252
object-group network OURS
 network-object host B.1
access-list O extended deny ip object-group BAD any
=> A.1 A.4/30 ! not those of the entries
----
server {
  allow A.1; deny A.0/31;
  location / {
    proxy_pass http://B.1:8080;
    deny A.9; allow A.9; deny 198.18.3;
  }
}
=> A.0 A.9 ! not a valid
----
geo $bad {
  default 0;
  proxy B.1;
  A.0/31 1;
  A.1 0;
}
=> A.0 ! lets in
----
set as=allow
geo $limited { default 1; B.1 0; }
=> B.1
----
<RequireAll>
  Require all granted
  Require not ip A.1 A.2 198.18
  Require ip B.0/24
</RequireAll>
<RequireNone>
Require ip A.3
</RequireNone>
=> 198.18.0.0/16 A.1 A.2 A.3 ! lets in
----
Order allow,deny
Allow from A.0/24
Deny from A.1 198.18.3. bad.example.com
=> 198.18.3.0/24 A.1 ! lets in
----
order deny,allow
deny from A.0/31 B.300
allow from A.1
=> A.0 ! not a valid
----
A.0/31<tab>REJECT go away
198.18.3<tab>550 no
A.1<tab>OK
B.1<tab>WARN new sender
B.2<tab>permit_auth_destination
2001:db8:1 REJECT
=> A.0 198.18.3.0/24 ! lets in
----
Connect:198.51.100 REJECT
=> B.0/24
----
ALL: A.1, A.2 : deny
sshd:A.3
ALL: [2001:db8::]/32
ALL: 2001:db8:1::1
in.telnetd, sshd : 198.18. EXCEPT 198.18.0.0/255.255.128.0
ALL: B.1 : allow
ALL: ALL EXCEPT B.2
sshd:192.0.2.*:deny
=> A.1 A.2 A.3 2001:db8::/32 2001:db8:1::1 198.18.128.0/17 192.0.2.0/24 ! lets in
----
<?xml version="1.0"?>
<ipset type="hash:net">
  <description>as B.1 saw them</description>
  <!-- B.2,
       B.3 -->
  <entry>A.0/30</entry>
</ipset>
=> A.0/30
----
<zone target="ACCEPT">
  <source address="B.3"/>
  <rule family="ipv4">
    <source address="A.1"/>
    <drop/>
  </rule>
  <rule><source address="B.1"/><service name="ssh"/><reject/></rule>
  <rule><source address="B.2" invert="True"/><drop/></rule>
</zone>
=> A.1 ! lets in
----
rule family="ipv4" source address="A.1" reject
firewall-cmd --permanent --add-rich-rule='rule family="ipv4" source address="A.2" drop'
rule family="ipv4" source address="B.1" accept
rule family="ipv4" source NOT address="B.2" drop
=> A.1 A.2 ! lets in
----
REM ours is B.1
netsh advfirewall firewall add rule name="bad A.0" dir=in action=block remoteip=A.0/30,A.8
netsh advfirewall firewall add rule name="ok" dir=in action=allow remoteip=B.2
netsh advfirewall firewall add rule name=rdp dir=in action=block protocol=TCP localport=3389 remoteip=B.4
netsh advfirewall firewall delete rule name=old remoteip=B.3
=> A.0/30 A.8 ! lets in
----
alert ip [A.1,A.2] any -> $HOME_NET any (msg:"allow B.1"; sid:1;)
alert ip [A.8/30,![A.8,A.9],A.20] any -> $HOME_NET any (msg:"x"; sid:2;)
alert tcp $HOME_NET any -> [A.30] 443 (msg:"x; y"; sid:3;)
alert udp $HOME_NET any -> B.1 53 (content:"x"; sid:4;)
alert tcp B.2 any -> any 23 (sid:5;)
#alert ip [B.3] any -> $HOME_NET any (msg:"x"; sid:6;)
pass ip [B.4] any -> $HOME_NET any (msg:"x"; sid:7;)
=> A.1 A.2 A.10/31 A.20 A.30 ! lets in
----
for ip in A.1 A.2; do iptables -A INPUT -s $ip -j DROP; done
for ip in B.1; do iptables -A INPUT -s $ip -j ACCEPT; done
=> A.1 A.2 ! lets in
----
IP=A.1
IP="$IP A.2"
iptables -A INPUT -s $IP -j DROP
IP=B.1
IP=B.2
iptables -A INPUT -s $IP -j LOG
=> A.1 A.2 ! neither drop nor pass
----
ANY=0.0.0.0/0
iptables -A INPUT -s A.1 -d $ANY -j DROP
iptables -A INPUT -s $ANY -j DROP
=> A.1
----
NET=A.0
iptables -A INPUT -s $NET/24 -j DROP
=> refused ! line 2 joins a variable
----
SSH="-p tcp --dport 22"
iptables -A INPUT $SSH -s B.0/24 -j DROP
=> refused ! line 2 has options in a variable
----
-A INPUT -j OFFICE
-A INPUT -s A.0/31 -j DROP
-A FORWARD -s A.9 -j DROP
-A FORWARD -j OFFICE
-A FORWARD -s A.0/31 -j DROP
-A OFFICE -s A.0 -j ACCEPT
=> A.1 A.9 A.1 ! lets in
----
*filter
:OLD - [0:0]
-A INPUT -i eth0 -j FORGED
-A INPUT -p tcp --dport 22 -j SSH
-A INPUT -s A.0/24 -j NARROW
-A OUTPUT -j OUT
-A FORGED -s 10.0.0.0/8,A.1 -j DROP
-A SSH -s B.1 -j DROP
-A NARROW -s B.2 -j DROP
-A OUT -s B.3 -j DROP
-A OLD -s B.4 -j DROP
=> A.1 ! no packet reaches
----
-A INPUT -j BAD
-A BAD -s A.1,A.2 -j RETURN
-A BAD -s A.2/31 -j DROP
-A INPUT -s A.1 -j DROP
=> A.3 A.1 ! lets in
----
*mangle
-A PREROUTING -s A.0/24 -j ACCEPT
*raw
-A PREROUTING -s A.1 -j DROP
=> A.1 ! lets in
----
set as=allow
-A INPUT -i eth0 -s 10.0.0.0/8,B.0 -j DROP
-A INPUT -i eth1 -s 10.1.0.0/24,B.0/31 -j ACCEPT
-A INPUT -j BAD
-A BAD -s A.1 -j RETURN
=> 10.1.0.0/24 B.1 ! keeps out
----
set as=allow
-A INPUT ! -s B.1 -j DROP
=> refused ! field=negated
----
set as=allow
ALL: ALL EXCEPT B.1
=> refused ! field=negated
----
iptables -F
iptables -I INPUT 1 -s A.1 -j DROP
iptables -t nat -F
ip6tables -F
=> A.1
----
iptables -A INPUT -s B.1 -j DROP
iptables -F
=> refused ! line 2 removes or moves
----
-A INPUT -s B.1 -j DROP
-D INPUT -s B.1 -j DROP
=> refused ! iptables-save
----
iptables -A INPUT -s A.1 -j ACCEPT
iptables -I INPUT 2 -s A.0/24 -j DROP
=> refused ! line 2 removes or moves
----
add bad B.1
del bad B.1
=> refused ! line 2 removes or moves
----
$IPT $NAT -A PREROUTING -s B.1 -j DROP
=> refused ! line 1 has options in a variable
----
add bad B.1
flush bad
add bad A.1
=> refused ! line 2 removes or moves
----
create bad hash:net
create new hash:net
flush new
ipset add -exist new A.1
swap new bad
destroy new
-A INPUT -m set --match-set bad src -j DROP
=> A.1
----
table inet a {
 set s { elements = { A.1 } }
 chain input { ip saddr @s drop; }
}
table inet b {
 set s { elements = { B.1 } }
 chain input { ip saddr @s accept; }
}
=> A.1 ! lets in
----
table netdev f {
 map m { type ipv4_addr : verdict; elements = { B.2 : drop } }
 chain first {
  type filter hook ingress device "eth0" priority -500;
  ip saddr vmap { A.1 : drop, A.2: drop, 10.0.0.0/8 : drop }
  tcp dport vmap { 22 : jump ssh }
  tcp dport 22 ip saddr vmap @m
  iifname vmap { lo : accept, eth0 : jump wan }
 }
 chain ssh { ip saddr B.1 drop; }
 chain wan { ip saddr A.3 drop; }
}
=> A.1 A.2 A.3 ! some ports
----
nft add chain inet f out '{ type filter hook output priority 0; }'
nft add rule inet f out ip saddr B.1 drop
=> refused ! some ports
----
flush ruleset
add element inet f bad { A.1, B.1 }
delete element inet f bad { B.1 }
=> refused ! line 3 removes or moves
----
anchor "ssh" in proto tcp to port 22 {
  block in from B.1
}
=> refused ! line 1 opens an anchor
----
block in from B.1
pass in all
=> refused ! field=unreached
----
table <bad> { A.1, A.4 - A.6 }
block in quick from <bad> to $ext_ip
block in quick from A.9 - A.11
=> A.1 A.4-A.6 A.9-A.11
----
/ip firewall address-list
add address=B.1 list=admins
/ip firewall nat
add action=dst-nat chain=dstnat src-address-list=admins
=> refused ! neither drop nor pass
----
/ip firewall address-list remove [find list=bad]
/ip firewall address-list add address=A.1 list=bad
/ip firewall address-list add address=B.1 list=bad disabled=true
/ipv6 firewall address-list remove [find list=bad]
=> A.1 ! switches off
----
add address=B.1 list=bad
remove [find address=B.1]
=> refused ! line 2 removes or moves
----
/ip firewall filter
add action=drop chain=input src-address=B.0/24
add action=accept chain=input src-address=B.1 place-before=0
=> refused ! line 3 removes or moves
----
access-list 101 deny ip B.0 0.0.0.255 any
ip nat inside source list 101 interface Gi0/0 overload
=> refused ! field=partly-dropped
----
ip access-list extended IN
 20 deny ip B.0 0.0.0.255 any
 10 permit ip host B.1 any
=> refused ! line 3 puts a rule before
----
no access-list 10
access-list 10 deny B.1
no access-list 10
=> refused ! line 3 removes or moves
----
geo $office { default 0; B.1 1; }
server { if ($office = 0) { return 403; } }
=> refused ! field=geo office 1
----
geo $bad { default 0; A.1 1; }
server { if ($bad) { return 403; } }
=> A.1
----
server {
  deny A.1;
  location /admin { deny B.0/24; allow all; }
}
=> A.1 ! some ports
----
Order deny,allow
Deny from B.0/24
Allow from all
=> refused ! field=unreached
----
<Files 403.shtml>
Allow from all
</Files>
<Files x>
Deny from B.1
</Files>
Deny from A.1
=> A.1 ! some ports
----
<zone><rule priority="-10"><source address="B.1"/><accept/></rule>
<rule><source address="B.0/24"/><drop/></rule></zone>
=> refused ! line 1 gives a rule a priority
----
<zone target="DROP">
<source address="B.0/24"/>
<service name="ssh"/>
</zone>
=> refused ! some ports
----
netsh advfirewall firewall add rule name=bad dir=in action=block remoteip=B.1
netsh advfirewall firewall delete rule name=bad
=> refused ! line 2 removes or moves
----
Rule Name:  Bad
LocalIP:    Any
RemoteIP:   A.1/32
Protocol:   Any
Action:     Block

Rule Name:  RDP
LocalIP:    Any
RemoteIP:   B.1/32
Protocol:   TCP
LocalPort:  3389
Action:     Block

Rule Name:  Own
LocalIP:    B.2/32
RemoteIP:   Any
Protocol:   Any
Action:     Block
=> A.1 ! some packets only
----
drop tcp $EXTERNAL_NET any -> B.1 22 (msg:"no ssh to our server"; sid:2;)
=> refused ! destinations
----
dovecot: A.1
exim: A.2
=> A.1 A.2
----
block in on $ext_if from B.1
pass in on $ext_if all
=> refused ! line 2 removes or moves
----
block in on $ext_if all
block in on $ext_if from A.1
pass in on $lan_if all
=> A.1
----
iptables ! -s B.1 -A INPUT -j DROP
iptables ! -i lo -A INPUT -s A.1 -j DROP
=> A.1 ! lets in
----
The servers are these:
B.1
B.2
deny A.1;
=> refused ! format=nginx
"#;

#[test]
fn each_gives_the_sources_that_its_program_drops() {
    super::check(CASES);
}

#[test]
fn chains_that_call_each_other_without_end_are_refused() {
    let calls =
        (0..60).map(|chain| format!("-A C{chain} -j C{0}\n-A C{chain} -g C{0} -i x\n", chain + 1));
    let text = String::from_iter(calls) + "-A C60 -s 192.0.2.1 -j DROP";
    let error = super::read(text).unwrap_err();
    assert!(error.to_string().contains("too often"), "{error}");
}

#[test]
fn long_runs_of_quotes_and_braces_end() {
    for (start, run) in [
        ("deny 192.0.2.1;\n", "\\'"),
        ("ip saddr 192.0.2.1 drop\nip saddr 192.0.2.2 ", "{ } "),
        ("block in from 192.0.2.1\nblock in from any ", "{ "),
    ] {
        let list = super::read(start.to_string() + &run.repeat(100_000)).unwrap();
        assert_eq!(list.entries(), 1, "{start}");
    }
}

#[test]
fn a_line_like_the_last_is_read_as_it_would_be_alone() {
    const ADDRESSES: [&str; 10] = [
        "192.0.2.9",
        "192.0.2.0/24",
        "2001:db8::1",
        "abcd::/32",
        "0.0.0.0/0",
        "192.0.2.256",
        "192.0.2",
        "192.0.2.9/2",
        "0.0.0.0",
        "10.0.0.1",
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    let cases = [CASES, super::lines::CASES].concat();
    for case in cases
        .split("\n----\n")
        .filter(|case| !case.contains("\\\n") && !case.contains("-\n"))
        .flat_map(|case| [case; 10])
    {
        let lines = case.split("\n=>").next().unwrap().lines().flat_map(|line| {
            let copies = if line.contains("A.1") { 4 } else { 1 };
            Vec::from_iter(
                (0..copies).map(|_| line.replacen("A.1", rng.choice(ADDRESSES).unwrap(), 1)),
            )
        });
        let text = Vec::from_iter(lines)
            .join("\n\n")
            .replace("A.", "203.0.113.")
            .replace("B.", "198.51.100.");
        // A comment ends a run of lines that are alike.
        let reading = |between: &str| {
            let list = super::read(text.replace("\n\n", between).replace("<tab>", "\t"));
            let mut entries = list
                .as_ref()
                .map(|list| list.all_entries())
                .unwrap_or_default();
            entries.sort();
            (
                entries,
                list.ok().map(|list| (list.rejected(), list.doubts().len())),
            )
        };
        assert_eq!(reading("\n"), reading("\n#\n"), "{text}");
    }
}
