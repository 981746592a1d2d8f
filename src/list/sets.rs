//! Combinations of lists, numbered so that a packet or a flow can carry one in four bytes.

use foldhash::HashMap;

/// The lists that block an address, and whether a ban does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, bytemuck::Zeroable)]
pub(crate) struct ListSet(pub u32);

impl ListSet {
    pub const NONE: Self = Self(0);
    const BANNED: u32 = 1 << 31;

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn with_ban(self) -> Self {
        Self(self.0 | Self::BANNED)
    }

    pub fn is_banned(self) -> bool {
        self.0 & Self::BANNED != 0
    }
}

/// What each [`ListSet`] stands for. A reload extends this and changes nothing in it, so a flow
/// that outlives the policy it began under still names the right lists.
#[derive(Clone)]
pub(crate) struct ListSets {
    members: Vec<Box<[u32]>>,
    numbers: HashMap<Box<[u32]>, u32>,
}

impl ListSets {
    /// The empty set, then each list by itself.
    pub fn new(lists: usize) -> Self {
        let members = std::iter::once(Box::default())
            .chain((0..lists as u32).map(|list| [list].into()))
            .collect();
        Self {
            members,
            numbers: HashMap::default(),
        }
    }

    /// The set of these lists, which are given by position and in order.
    #[inline]
    pub fn intern(&mut self, lists: &[u32]) -> ListSet {
        if let [only] = lists {
            return ListSet(only + 1);
        }
        if let Some(&number) = self.numbers.get(lists) {
            return ListSet(number);
        }
        let number = self.members.len() as u32;
        self.members.push(lists.into());
        self.numbers.insert(lists.into(), number);
        ListSet(number)
    }

    #[cfg(target_os = "linux")]
    pub fn has(&self, set: ListSet) -> bool {
        ((set.0 & !ListSet::BANNED) as usize) < self.members.len()
    }

    #[inline]
    pub fn members(&self, set: ListSet) -> &[u32] {
        &self.members[(set.0 & !ListSet::BANNED) as usize]
    }

    /// Calls `each` once for every list in either set, in order.
    #[inline]
    pub fn for_each(&self, [a, b]: [ListSet; 2], mut each: impl FnMut(usize)) {
        use itertools::Itertools;
        if a.is_empty() || b.is_empty() {
            self.members(ListSet(a.0 | b.0))
                .iter()
                .for_each(|&list| each(list as usize));
        } else {
            self.members(a)
                .iter()
                .merge(self.members(b))
                .dedup()
                .for_each(|&list| each(list as usize));
        }
    }
}
