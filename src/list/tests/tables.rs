pub(super) const CASES: &str = r#"
category,type,value,to_ids
Network activity,ip-dst,A.1,1
Network activity,ip-dst,B.1,0
=> A.1 ! to_ids is false
----
set where=to_ids=true,false
value,to_ids
A.1,1
B.1,0
=> A.1 B.1
----
id,ip,action,expiration,simulated
1,Ip:A.1,ban,3h59m,false
2,Ip:B.1,captcha,3h,false
3,Ip:B.2,ban,-3h2s,false
4,Ip:B.3,ban,3h,true
5,Ip:A.2,ban,-1,false
=> A.1 A.2 ! let expire
----
ip,enabled,whitelisted,disabled
A.1,1,false,no
B.1,0,false,no
B.2,1,TRUE,no
B.3,1,false,yes
=> A.1 ! switched off
----
ip,status,active,blocked,whitelisted,category
A.1,online,t,1,0,scanner
B.1,clean,t,1,0,scanner
B.2,online,off,1,0,scanner
B.3,online,t,false,0,scanner
B.4,online,t,1,1,scanner
B.5,online,t,1,0,false positive
=> A.1 ! left out 5 addresses marked
----
ip,status
A.1,malicious
B.1,sauber
=> refused ! where=status=malicious,sauber
----
ip,result
A.1,malicious
B.1,undetected
=> refused ! where=result=malicious
----
ip,category
A.1,malicious
B.1,Safe
B.2,harmless
=> A.1 ! left out 2 addresses marked
----
ip,harmless,safe_browsing
A.1,60,true
A.2,55,true
=> A.1 A.2
----
ip,oordeel
A.1,drop
B.1,pass
=> A.1 ! marked as
----
ip,land,state,category,feed
A.1,NL,OK,malicious,DROP
A.2,BE,TX,scanner,EDROP
=> A.1 A.2
----
ip,threat_type,list_name
A.1,malicious,DROP
N/A,,
A.2,phishing,EDROP
=> A.1 A.2
----
A.1,DROP
A.2,EDROP
A.3,EDROP
=> A.1 A.2 A.3
----
domain,first_seen
=>
----
Domain name
=>
----
ip,enabled
A.1,ja
B.1,nein
=> refused ! where=enabled=ja
----
ip,action
B.1,monitor
=> refused ! where=action=monitor
----
from_ip,to_ip
198.18.0.1,A.9
=> refused ! field=from_ip-to_ip
----
cidr,action
A.0/24,deny
0.0.0.0/0,deny
=> A.0/24 ! any address
----
name,ip
a,A.1
b,A.2;A.3
c,office: B.1
=> A.1 A.2 A.3 ! among other words
----
set as=search
set where=kind=c2
kind,one,two
c2,B.1,A.1
ours,B.2,A.2
=> B.1 A.1 ! searched for
----
ip,Rule Action
A.1,block
B.1,unblock
=> A.1 ! marked as
----
Export of May;;

Ticket;Address;Note
;A.1;"a;
b"
17;A.2;x
;;
=> A.1 A.2
----
ip,note
A.1,"guessed passwords
on B.1 all night"
=> A.1 ! line 2: left out 1 address from notes
----
set field=ip
ip,note
A.1,seen with B.1
=> A.1
----
ip,note
A.1,"never closed
A.2,"closed"
A.3,5" disk
=> A.1 A.2 A.3
----
A.1,80 # like B.1
A.2,443
# B.2,80
A.3
=> A.1 A.2 A.3
----
| Host | Why |
|---|---|
| A.1 | scan |
| A.2:443 | C2 |
=> A.1 A.2
----
"A.0","A.255","3405803776","3405804031","NL"
"B.0","B.99","1","2","BE"
=> A.0/24 B.0-B.99
----
A.0 A.255 NL
B.0 B.127 BE
=> A.0/24 B.0/25
----
name<tab>Start IP<tab>End IP
x<tab>A.5<tab>A.9
y<tab>B.9<tab>B.5
=> A.5-A.9 ! ends before it starts
----
client,server
A.5,A.9
A.7,A.20
=> refused ! --set test.field=client-server
----
from,to
B.5,A.9
B.7,A.20
=> refused ! 2 places
----
set field=1-2
A.5,A.9
=> A.5-A.9
----
set field=Server
client,server
B.5,A.1
=> A.1
----
set field=first-seen-by,2
first-seen-by,server
B.5,A.1
=> B.5 A.1
----
set field=srever
client,server
B.5,A.1
=> refused ! it has `client`, `server`
----
set field=dst
src      dst
B.5      A.1
=> A.1
----
ipv4,ipv6
A.1,2001:db8::1
A.2,
A.3,2001:db8::3
=> A.1 2001:db8::1 A.2 A.3 2001:db8::3
----
ip,cidr,why
A.1,,x
A.2,,x
,B.0/24,y
=> refused ! field=ip,cidr
----
network,netmask
A.0,255.255.255.0
B.7,255.255.255.255
=> A.0/24 B.7
----
network;prefix length
A.0;24
B.0;/25
B.200;
198.18.0.0;33
=> A.0/24 B.0/25 B.200 ! prefix length
----
ip,length
A.1,60
A.3,20
=> A.1 A.3
----
A.0,24
B.0,25
=> refused ! field=1/2
----
net,laenge,land
A.0,24,NL
B.7,32,BE
=> refused ! field=net/laenge
----
ip,prefix
A.7,24
=> refused ! field=ip/prefix
----
set field=1/2
198.18.0.0,768
=> 198.18.0.0-198.18.2.255
----
ip,action
A.1,sperren
B.1,erlauben
=> refused ! where=action=sperren
----
IP-CIDR,A.1,REJECT
IP-CIDR,B.1,DIRECT
=> refused ! where=3=REJECT
----
ip,action
A.1,drop
A.2,reject
=> A.1 A.2
----
ip,classification
A.1,malicious
B.1,benign
=> A.1 ! marked as
----
attacker,victim
bad.example.com,B.1
A.1,B.2
worse.example.com,B.3
=> refused ! field=attacker
----
# seen,host,IP address(es)
"May","bad.example.com","A.1|A.2"
=> A.1 A.2
----
ip,ip
A.1,B.1
=> refused ! field=2
----
first,second
A[.]1,B[.]1
=> refused ! field=second
----
set as=search
first,second
A.1,B.1
=> B.1 A.1 ! every address and name in it is searched for
----
ip,why
A.1,x
A.2,x
198.18.*,ours
=> A.1 A.2 ! not a valid
----
kind,value
ip,A.1
url,A.7/4471.dat
url,A.8:8082/tools/run.bat
path,\\A.9@80\files\setup.msi
=> A.1 A.7 A.8 A.9
----
set field=1/2
A.0 24
=> A.0/24
----
A.1<tab>10
A.4<tab>30
=> A.1 A.4
----
ip,why,action
A.1,scan,deny
B.1,ours,allow
B.2,ours,pass
=> A.1 ! marked as
----
set where=action=allow
ip,why,action
A.1,scan,deny
B.1,got in,allow
=> B.1
----
set where=kind=c2,phishing
set where=3=Korea, Republic of
Export of May

Kind;Address;Country
C2;A.1;Korea, Republic of
scanner;A.2;Korea, Republic of
C2;A.3;Peru
=> A.1
----
set where=kind=none
kind,ip
C2,A.1
=>
----
set where=malware=Pikabot
# first_seen,dst_ip,malware
2026-05-01,A.1,Pikabot
2026-05-01,A.2,Other
=> A.1
----
type,value
domain,bad.example.com
md5,d41d8cd98f00b204e9800998ecf8427e
ip,A.1
url,http://A.2/x
=> bad.example.com A.1 A.2
----
id,url,ip,version
1,http://A.1/x,A.1,1.0.0.0
2,http://example.com/x,A.2,1.0.0.0
=> A.1 A.2
----
why,hosts
scan,"A.1, A.2"
C2,A.3
C2,A.4
C2,A.5
=> A.1 A.2 A.3 A.4 A.5
----
# nothing today
"first_seen_utc","dst_ip","dst_port"
=>
----
id,url
1,http://example.com/x
=> /example.com
----
Too many requests, try again
=> refused ! Too many requests
----
Your IP, sorry, is blocked
=> refused ! sorry
"#;

#[test]
fn each_gives_the_column_that_it_means_or_the_user_is_told() {
    super::check(CASES);
}
