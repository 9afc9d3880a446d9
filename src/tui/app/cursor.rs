//! Where the user is in the list of agents, which changes under them.

use crate::tui::view::{Among, Roster};

#[derive(Default)]
pub struct Cursor {
    pub among: Among,
    /// `None` for whichever is first.
    chosen: Option<String>,
    /// How many rows are shown above the selected one.
    row: usize,
}

impl Cursor {
    /// The chosen agent, or its neighbour once it has left the list.
    pub fn selected<'a>(&self, roster: &'a Roster) -> Option<&'a str> {
        match self.chosen.as_deref() {
            Some(id) if roster.has(self.among, id) => roster.get(id).map(|member| member.id),
            id => roster
                .after(self.among, id)
                .next()
                .or_else(|| roster.before(self.among, id?).next()),
        }
    }

    pub fn step(&mut self, roster: &Roster, by: isize) {
        let Some(from) = self.selected(roster) else { return };
        let to = match by < 0 {
            true => roster.before(self.among, from).take(by.unsigned_abs()).last(),
            false => roster.after(self.among, Some(from)).take(by.unsigned_abs()).last(),
        };
        self.chosen = Some(to.unwrap_or(from).to_owned());
        self.row = self.row.saturating_add_signed(by);
    }

    pub fn switch_list(&mut self, forwards: bool) {
        let lists = [Among::All, Among::Working, Among::Failed];
        let among = lists[(self.among as usize + if forwards { 1 } else { 2 }) % lists.len()];
        *self = Self { among, ..Self::default() };
    }

    /// The ids that fill so many rows around the selected one.
    pub fn window<'a>(&mut self, roster: &'a Roster, rows: usize) -> Vec<&'a str> {
        let Some(selected) = self.selected(roster).filter(|_| rows > 0) else { return Vec::new() };
        let below: Vec<_> = roster.after(self.among, Some(selected)).take(rows - 1).collect();
        let room_above = self.row.clamp(rows - 1 - below.len(), rows - 1);
        let mut ids: Vec<_> = roster.before(self.among, selected).take(room_above).collect();
        self.row = ids.len();
        ids.reverse();
        ids.into_iter().chain([selected]).chain(below).take(rows).collect()
    }
}
