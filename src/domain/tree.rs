//! A run's live agents: who is whose child, who has one of the run's slots, and who is next.
//!
//! An agent that only waits gives up its slot. Deeper agents go first, so a parent's slot passes
//! to its children and not to a new item, and few families are half done at any time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::ids::AgentId;

pub struct Tree<T> {
    nodes: HashMap<AgentId, Node<T>>,
    queue: BTreeMap<Ticket, AgentId>,
    tickets: u64,
    pub slots: usize,
    working: usize,
    held_items: u64,
    /// Those that have become held, or have ceased to be.
    changed: Vec<AgentId>,
}

type Ticket = (Reverse<u32>, u64);

struct Node<T> {
    value: T,
    parent: Option<AgentId>,
    children: HashSet<AgentId>,
    depth: u32,
    stage: Stage,
    /// How many of it and its descendants are not resting. With none, it is held.
    awake: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Queued(Ticket),
    Working,
    /// It waits for its children, or for a person.
    Resting,
    /// It has ended, and is being cleared away.
    Leaving,
}

impl<T> Tree<T> {
    pub fn new(slots: usize) -> Self {
        let (nodes, queue, changed) = Default::default();
        Self { nodes, queue, tickets: 0, slots, working: 0, held_items: 0, changed }
    }

    /// Queues a new agent for a slot.
    pub fn add(&mut self, id: AgentId, parent: Option<AgentId>, value: T) {
        let above = parent.as_ref().and_then(|parent| self.nodes.get_mut(parent));
        let depth = above.map_or(0, |above| {
            above.children.insert(id.clone());
            above.depth + 1
        });
        self.held_items += u64::from(depth == 0);
        let node = Node {
            value,
            parent,
            children: HashSet::new(),
            depth,
            stage: Stage::Resting,
            awake: 0,
        };
        self.nodes.insert(id.clone(), node);
        self.enqueue(&id, depth);
    }

    /// Queues a resting agent ahead of all new ones.
    pub fn wake(&mut self, id: &AgentId) {
        if self.stage(id) == Some(Stage::Resting) {
            self.enqueue(id, u32::MAX);
        }
    }

    fn enqueue(&mut self, id: &AgentId, rank: u32) {
        self.tickets += 1;
        self.set(id, Stage::Queued((Reverse(rank), self.tickets)));
    }

    /// Gives a free slot to the agent whose turn it is.
    pub fn grant(&mut self) -> Option<AgentId> {
        let id = self.queue.values().next().filter(|_| self.working < self.slots)?.clone();
        self.set(&id, Stage::Working);
        Some(id)
    }

    pub fn set(&mut self, id: &AgentId, stage: Stage) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let before = std::mem::replace(&mut node.stage, stage);
        match before {
            Stage::Queued(ticket) => drop(self.queue.remove(&ticket)),
            Stage::Working => self.working -= 1,
            Stage::Resting | Stage::Leaving => {}
        }
        match stage {
            Stage::Queued(ticket) => drop(self.queue.insert(ticket, id.clone())),
            Stage::Working => self.working += 1,
            Stage::Resting | Stage::Leaving => {}
        }
        if (before == Stage::Resting) != (stage == Stage::Resting) {
            self.count_awake(id, before == Stage::Resting);
        }
    }

    fn count_awake(&mut self, id: &AgentId, woke: bool) {
        let mut next = Some(id.clone());
        while let Some((node, id)) = next.and_then(|id| Some((self.nodes.get_mut(&id)?, id))) {
            node.awake = if woke { node.awake + 1 } else { node.awake - 1 };
            if node.awake == usize::from(woke) {
                let is_item = u64::from(node.depth == 0);
                self.held_items =
                    if woke { self.held_items - is_item } else { self.held_items + is_item };
                self.changed.push(id);
            }
            next = node.parent.clone();
        }
    }

    /// Takes out an agent that has no children left.
    pub fn remove(&mut self, id: &AgentId) -> Option<T> {
        self.set(id, Stage::Resting);
        let node = self.nodes.remove(id)?;
        match node.parent.and_then(|parent| self.nodes.get_mut(&parent)) {
            Some(parent) => drop(parent.children.remove(id)),
            None => self.held_items -= 1,
        }
        Some(node.value)
    }

    pub fn get(&self, id: &AgentId) -> Option<&T> {
        self.nodes.get(id).map(|node| &node.value)
    }

    pub fn get_mut(&mut self, id: &AgentId) -> Option<&mut T> {
        self.nodes.get_mut(id).map(|node| &mut node.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&AgentId, &T)> {
        self.nodes.iter().map(|(id, node)| (id, &node.value))
    }

    pub fn stage(&self, id: &AgentId) -> Option<Stage> {
        self.nodes.get(id).map(|node| node.stage)
    }

    pub fn children(&self, id: &AgentId) -> impl Iterator<Item = &AgentId> + use<'_, T> {
        self.nodes.get(id).into_iter().flat_map(|node| &node.children)
    }

    /// Items whose whole family rests, so that only a person can move them on.
    pub fn held_items(&self) -> u64 {
        self.held_items
    }

    /// The agents for which that has changed since the last call, and whether it is so now.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (&T, bool)> {
        let nodes = &self.nodes;
        self.changed
            .drain(..)
            .filter_map(|id| nodes.get(&id))
            .map(|node| (&node.value, node.awake == 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(tree: &mut Tree<()>) -> Vec<String> {
        std::iter::from_fn(|| tree.grant()).map(|id| id.to_string()).collect()
    }

    #[test]
    fn a_waiting_parent_lends_its_slot_to_its_children_and_gets_it_back_first() {
        let mut tree = Tree::new(1);
        let [parent, item, first, second] = ["p", "i", "p.a1", "p.a2"].map(AgentId::from);
        tree.add(parent.clone(), None, ());
        tree.add(item.clone(), None, ());
        assert_eq!(granted(&mut tree), ["p"]);
        tree.add(first.clone(), Some(parent.clone()), ());
        tree.add(second.clone(), Some(parent.clone()), ());
        assert!(granted(&mut tree).is_empty());

        tree.set(&parent, Stage::Resting);
        assert_eq!((granted(&mut tree), tree.held_items()), (vec!["p.a1".into()], 0));
        tree.wake(&parent);
        tree.remove(&first);
        assert_eq!(granted(&mut tree), ["p"]);
        tree.set(&parent, Stage::Resting);
        assert_eq!(granted(&mut tree), ["p.a2"]);

        tree.set(&second, Stage::Resting);
        assert_eq!((granted(&mut tree), tree.held_items()), (vec!["i".into()], 1));
        tree.remove(&item);
        tree.wake(&second);
        assert_eq!(tree.held_items(), 0);
    }
}
