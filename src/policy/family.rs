//! Picks the IPv4 or the IPv6 half of a structure, so that the code over it is written once.

use super::screen::Screen;
use super::table::{Table, Tables};
use crate::base::address::{Address, IpRange};
use crate::base::ranking::{HostRanking, Ranking};
use crate::list::{Entries, List};

pub(crate) trait Family: Address {
    fn entries(list: &List) -> &Entries<Self>;
    fn table(tables: &Tables) -> &Table<Self>;
    /// The ends of a range of this family.
    fn ends(range: IpRange) -> Option<(Self, Self)>;
    fn screen(screen: &Screen, addresses: &[Self], answers: &mut [bool]);
    fn ranking(hosts: &mut HostRanking) -> &mut Ranking<Self>;
}

impl Family for u32 {
    fn entries(list: &List) -> &Entries<Self> {
        &list.v4
    }
    fn table(tables: &Tables) -> &Table<Self> {
        &tables.v4
    }
    fn ends(range: IpRange) -> Option<(Self, Self)> {
        if let IpRange::V4(first, last) = range {
            Some((first, last))
        } else {
            None
        }
    }
    fn screen(screen: &Screen, addresses: &[Self], answers: &mut [bool]) {
        screen.may_contain_v4(addresses, answers);
    }

    fn ranking(hosts: &mut HostRanking) -> &mut Ranking<Self> {
        &mut hosts.v4
    }
}

impl Family for u128 {
    fn entries(list: &List) -> &Entries<Self> {
        &list.v6
    }
    fn table(tables: &Tables) -> &Table<Self> {
        &tables.v6
    }
    fn ends(range: IpRange) -> Option<(Self, Self)> {
        if let IpRange::V6(first, last) = range {
            Some((first, last))
        } else {
            None
        }
    }
    fn screen(screen: &Screen, addresses: &[Self], answers: &mut [bool]) {
        screen.may_contain_v6(addresses, answers);
    }

    fn ranking(hosts: &mut HostRanking) -> &mut Ranking<Self> {
        &mut hosts.v6
    }
}
