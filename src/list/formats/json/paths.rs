//! The paths of a document, such as `prefixes[].ip_prefix`, and what is known of each by its name.

use foldhash::HashMap;

use crate::list::doubt::Omission;
use crate::list::gather::places::{Standing, as_field};
use crate::list::spec::{Pairing, Spec, pairs};
use crate::list::syntax::token::{self, Reason};
use crate::list::syntax::vocabulary::{Role, Stance, is_title_of_kind};

/// Members beyond these limits share the path `*`, as those named by a number or an address do.
const MAX_CHILDREN: usize = 500;
const MAX_PATHS: usize = 20_000;
const MAX_NAME_LEN: usize = 100;
const ANY_NAME: &str = "*";
const ITEMS: &str = "[]";

pub(super) type PathId = u32;
pub(super) const ROOT: PathId = 0;

/// The names that some format gives a meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    Type,
    Value,
    Scope,
    Pattern,
    ToIds,
    Name,
    NextPage,
    HasMore,
    Error,
    Other,
}

impl Key {
    fn of(name: &str) -> Self {
        match name.to_lowercase().replace(['_', '-'], "").as_str() {
            "type" => Self::Type,
            "value" => Self::Value,
            "scope" => Self::Scope,
            "pattern" => Self::Pattern,
            "toids" => Self::ToIds,
            "name" => Self::Name,
            "next" | "nextpage" | "nextlink" | "nexturl" | "nextpageurl" | "nextpagetoken"
            | "nexttoken" | "nextcursor" | "@odata.nextlink" => Self::NextPage,
            "more" | "hasmore" | "hasnext" | "hasnextpage" => Self::HasMore,
            "error" | "errors" => Self::Error,
            _ => Self::Other,
        }
    }
}

pub(super) struct Path {
    /// The path in the form that `field` takes.
    pub text: String,
    /// The last member's name. The items of an array have the array's name.
    pub name: String,
    /// The name in quotes and with its colon, as it most likely stands in the text.
    pub quoted: Vec<u8>,
    /// The label that stands before the member's value in a note.
    pub label: Vec<u8>,
    pub depth: usize,
    pub is_items: bool,
    pub key: Key,
    pub role: Role,
    /// True if a `field` has given the path its role.
    pub is_paired: bool,
    /// What the path's own name, or else the nearest name above it, says of its addresses.
    pub stance: Option<Stance>,
    /// A bit for each `where` condition that names this path.
    pub conditions: u8,
    /// Whether a value here can matter to anything but a note.
    pub is_telling: bool,
    /// True if a `field` may mean this path.
    pub may_be_chosen: bool,
    /// True if the member says what kind of indicator its object has.
    pub is_of_kind: bool,
    /// The number of host names that were found here.
    pub names: u64,
    /// True if some object has had both an address and, at this path, what may be a name.
    pub is_beside_address: bool,
    /// The number of names here that are not valid, and the line of the first. They count if entries turn out to be here too.
    pub broken_names: (u64, u32),
    /// Likewise the first broken addresses, each with its line and its fault.
    pub broken: Vec<(u32, Vec<u8>, Reason)>,
    /// True if some address at this path is a whole string. `has_format` is true if some address is
    /// an entry of the document's format.
    pub has_plain: bool,
    pub has_format: bool,
    /// Some address here is a whole string or a URL's host.
    pub has_address: bool,
    children: HashMap<Box<[u8]>, PathId>,
    items: Option<PathId>,
    /// The first member of the last object here.
    pub first_child: Option<PathId>,
    /// The member that last came after this one. Objects mostly have their members in the same
    /// order.
    pub next_sibling: Option<PathId>,
}

impl Path {
    /// True if the path has only one name, which is in no array. The link in an error message or in
    /// a feed's header is like that.
    pub fn has_lone_name(&self) -> bool {
        self.names == 1 && !self.has_address && !self.text.contains(['[', '*'])
    }
}

pub(super) struct Paths<'a> {
    pub all: Vec<Path>,
    spec: &'a Spec,
}

impl std::ops::Index<PathId> for Paths<'_> {
    type Output = Path;

    #[inline(always)]
    fn index(&self, id: PathId) -> &Path {
        &self.all[id as usize]
    }
}

impl std::ops::IndexMut<PathId> for Paths<'_> {
    #[inline(always)]
    fn index_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.all[id as usize]
    }
}

impl<'a> Paths<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        let mut paths = Self {
            all: Vec::new(),
            spec,
        };
        paths.add(ROOT, "");
        paths
    }

    /// The path of an array's items.
    #[inline]
    pub fn items(&mut self, array: PathId) -> PathId {
        match self[array].items {
            Some(items) => items,
            None => {
                let items = self.add(array, ITEMS);
                self[array].items = Some(items);
                items
            }
        }
    }

    /// The path of a member, whose name comes from the document.
    pub fn member(&mut self, object: PathId, name: &[u8]) -> PathId {
        let is_data = name.first().is_none_or(u8::is_ascii_digit)
            || name.len() > MAX_NAME_LEN
            || name == ITEMS.as_bytes()
            || token::may_hold_address(name);
        self.child(object, if is_data { ANY_NAME.as_bytes() } else { name })
    }

    pub fn child(&mut self, object: PathId, name: &[u8]) -> PathId {
        if let Some(&known) = self[object].children.get(name) {
            return known;
        }
        if self[object].children.len() >= MAX_CHILDREN && name != ANY_NAME.as_bytes() {
            return self.child(object, ANY_NAME.as_bytes());
        }
        let child = self.add(object, &String::from_utf8_lossy(name));
        self[object].children.insert(name.into(), child);
        child
    }

    /// What becomes of names at a path that has stood beside addresses. They are mere notes if the
    /// entries have names of their own, as URLs do. Otherwise their objects would be lost unseen.
    pub fn standing_beside_addresses(&self) -> Standing {
        let has_own_names = |path: &Path| path.has_address && (path.names > 0 || !path.has_plain);
        match self.all.iter().any(has_own_names) {
            true => Standing::Ignored,
            false => Standing::Aside(Omission::OtherPlace),
        }
    }

    pub fn is_any_name(&self, id: PathId) -> bool {
        self[id].name == ANY_NAME
    }

    fn add(&mut self, parent: PathId, name: &str) -> PathId {
        if self.all.len() >= MAX_PATHS {
            return parent;
        }
        let is_items = name == ITEMS;
        let above = self.all.get(parent as usize);
        let start = above.map_or("", |above| &above.text);
        let text = if is_items || start.is_empty() {
            format!("{start}{name}")
        } else {
            format!("{start}.{name}")
        };
        let name = above.filter(|_| is_items).map_or(name, |array| &array.name);
        let paired = self.paired_role(&text);
        let conditions = self.spec.conditions.iter().enumerate();
        let is_plain = name != ANY_NAME
            && !name.contains(['"', '\\'])
            && name.is_ascii()
            && !name.contains(char::is_control);
        let mut path = Path {
            quoted: if is_plain {
                format!("\"{name}\":").into()
            } else {
                Vec::new()
            },
            label: if name.starts_with(char::is_alphabetic) {
                format!("{name}: ").into()
            } else {
                Vec::new()
            },
            depth: above.map_or(0, |above| above.depth + 1),
            is_items,
            key: if is_items { Key::Other } else { Key::of(name) },
            role: paired.unwrap_or_else(|| {
                if is_items {
                    Role::Other
                } else {
                    Role::of(name)
                }
            }),
            is_paired: paired.is_some(),
            stance: Stance::of_name(name).or(above.and_then(|above| above.stance)),
            conditions: conditions.fold(0, |bits, (bit, condition)| {
                bits | u8::from(ends_with(&text, &condition.field)) << bit
            }),
            is_telling: false,
            may_be_chosen: self
                .spec
                .fields
                .iter()
                .any(|field| as_field(&text) == *field || ends_with(&text, field)),
            is_of_kind: is_title_of_kind(name),
            names: 0,
            is_beside_address: false,
            broken_names: (0, 0),
            broken: Vec::new(),
            has_plain: false,
            has_format: false,
            has_address: false,
            children: HashMap::default(),
            items: None,
            first_child: None,
            next_sibling: None,
            name: name.into(),
            text,
        };
        path.is_telling = path.key != Key::Other
            || path.conditions != 0
            || name == ANY_NAME
            || !matches!(
                path.role,
                Role::Other | Role::Label | Role::Address | Role::Note
            );
        self.all.push(path);
        self.all.len() as PathId - 1
    }

    /// The part that a field such as `ranges[].start-end` gives this path.
    fn paired_role(&self, path: &str) -> Option<Role> {
        let mut all_pairs = self.spec.fields.iter().flat_map(|field| pairs(field));
        all_pairs.find_map(|(first, pairing, second)| match pairing {
            _ if ends_with(path, first) => Some(if pairing == Pairing::Range {
                Role::First
            } else {
                Role::Address
            }),
            Pairing::Range => ends_with(path, second).then_some(Role::Last),
            Pairing::Prefix | Pairing::Size => ends_with(path, second).then_some(Role::Length),
        })
    }

    /// Returns the paths that `field` chooses: the path that it spells out, or else the paths that
    /// end with it. A pair chooses its first part.
    pub fn chosen_by(&self, field: &str) -> Vec<PathId> {
        let find = |is_match: &dyn Fn(&Path) -> bool| {
            Vec::from_iter((0..self.all.len() as PathId).filter(|&id| is_match(&self[id])))
        };
        let choices = [
            find(&|path| as_field(&path.text) == field && path.items.is_none()),
            find(&|path| bare(&path.text) == bare(field)),
            find(&|path| ends_with(&path.text, field)),
            find(&|path| {
                path.is_paired && pairs(field).any(|(first, _, _)| ends_with(&path.text, first))
            }),
        ];
        choices
            .into_iter()
            .find(|paths| !paths.is_empty())
            .unwrap_or_default()
    }
}

/// A path without the marks that people write in several ways, and in lower case.
fn bare(path: &str) -> String {
    path.replace("[*]", "")
        .replace(ITEMS, "")
        .trim_start_matches(['$', '.'])
        .to_lowercase()
}

fn ends_with(path: &str, end: &str) -> bool {
    format!(".{}", bare(path)).ends_with(&format!(".{}", bare(end)))
}
