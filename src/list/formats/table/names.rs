//! The host names of a table. They are entries in the columns of its entries, and nowhere else.

use super::layout::Source;
use super::reader::{Cells, Reader, around};
use crate::list::doubt::Omission;
use crate::list::gather::places::{PlaceId, Standing};
use crate::list::syntax::vocabulary::{Role, is_kind_of_other_names};
use crate::list::syntax::{name, words};

impl Reader<'_, '_> {
    /// Whether the row comes after the titles, and does not say that it is about a file or the like.
    fn may_have_names(&self, cells: Cells<'_>) -> bool {
        let is_other = |column| is_kind_of_other_names(cells.get(column));
        self.layout.title_line.is_none_or(|line| line < cells.line)
            && !self.layout.kind_column.is_some_and(is_other)
    }

    /// A cell may have several names, or a name and a note.
    #[cold]
    pub(super) fn read_names(&mut self, cells: Cells<'_>, column: usize, place: PlaceId) {
        let cell = cells.get(column);
        if !self.may_have_names(cells) {
            return;
        }
        if let Some(mut written) = name::of(cell).filter(|_| !cell.contains(&b' ')) {
            // Without titles, the file may as well be a plain list of URLs. But hardly any path
            // starts with a comma.
            if self.layout.title_line.is_none() && !self.has_field && self.layout.separator != b','
            {
                let after = &cells.whole()[cells.row.cells[column].end..];
                written = name::with_cut_path(written, cell, after);
            }
            return self.names.push((place, column, written));
        }
        let text = name::cleaned(cell);
        let leading = words::split(&text)
            .into_iter()
            .map_while(|word| name::of_likely(word.text).filter(|_| !word.gap.contains(&b'(')));
        self.names
            .extend(leading.map(|written| (place, column, Ok(written))));
    }

    #[cold]
    pub(super) fn take_names(&mut self, cells: Cells<'_>, omission: Option<Omission>) {
        for (title, role, value) in self.layout.verdicts(cells) {
            let names = self.names.len() as u64;
            self.found
                .name_hints
                .see_verdict(title, role, value, names, cells.line);
        }
        let aside = omission.map(|why| self.found.places.named("", Standing::Aside(why)));
        for &(place, _, written) in &self.names {
            self.found
                .take_name(aside.unwrap_or(place), written, cells.line);
        }
        let (_, column, _) = self.names[0];
        let (before, after) = around(
            cells,
            Source {
                column,
                partner: None,
            },
        );
        self.found.notes.add(cells.line, before, after);
    }

    /// Counts the names of a row that gave no entry. The row may have been meant to list a name
    /// from another column.
    pub(super) fn set_other_names_aside(&mut self, cells: Cells<'_>) {
        for column in 0..cells.row.cells.len() {
            if let Some(written) = name::of_likely(cells.get(column))
                && self.layout.role(column) != Role::Note
                && self.may_have_names(cells)
            {
                let title = self.layout.column_name(column);
                let place = self
                    .found
                    .places
                    .named(&title, Standing::Aside(Omission::OtherPlace));
                self.found.take_name(place, Ok(written), cells.line);
                self.found.notes.add(cells.line, b"", cells.whole());
            }
        }
    }
}
