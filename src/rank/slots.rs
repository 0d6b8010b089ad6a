//! A sparse accumulator for values of any size, which lie together in the order that their places were first used.

use crate::data::UNSEEN;

#[derive(Clone)]
pub struct Slots<T> {
    /// The slot of each place, or [`UNSEEN`].
    slots: Vec<u32>,
    places: Vec<u32>,
    values: Vec<T>,
}

impl<T: Copy + Default> Slots<T> {
    pub fn new(length: usize) -> Self {
        Self { slots: vec![UNSEEN; length], places: Vec::new(), values: Vec::new() }
    }

    /// The value at a place, which starts as the default.
    #[inline(always)]
    pub fn entry(&mut self, place: u32) -> &mut T {
        let slot = &mut self.slots[place as usize];
        if *slot == UNSEEN {
            *slot = self.places.len() as u32;
            self.places.push(place);
            self.values.push(T::default());
        }
        &mut self.values[*slot as usize]
    }

    #[inline(always)]
    pub fn get(&self, place: u32) -> Option<&T> {
        self.values.get(self.slots[place as usize] as usize)
    }

    /// The places in use, with their values.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> + Clone {
        self.places.iter().copied().zip(&self.values)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        self.places.iter().copied().zip(&mut self.values)
    }

    pub fn clear(&mut self) {
        self.places.drain(..).for_each(|place| self.slots[place as usize] = UNSEEN);
        self.values.clear();
    }

    /// Becomes empty, with so many places.
    pub fn reset(&mut self, length: usize) {
        self.clear();
        self.slots.resize(length, UNSEEN);
    }
}
