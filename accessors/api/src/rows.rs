//! A bundle of rows on their way between the engine and an accessor's files.

/// Rows of any widths with their keys, in one buffer.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    /// Each key, and where its row ends in `words`.
    ends: Vec<(u64, usize)>,
    words: Vec<f32>,
}

impl Rows {
    /// Appends a row.
    #[inline]
    pub fn push(&mut self, key: u64, row: &[f32]) {
        self.words.extend_from_slice(row);
        self.ends.push((key, self.words.len()));
    }

    /// The key and row at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> (u64, &[f32]) {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].1);
        let (key, end) = self.ends[index];
        (key, &self.words[start..end])
    }

    /// The keys and rows, in the order they were added.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &[f32])> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The memory that the rows fill.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.ends) + size_of_val(&*self.words)
    }

    /// Removes every row and keeps the buffer.
    pub fn clear(&mut self) {
        self.ends.clear();
        self.words.clear();
    }
}
