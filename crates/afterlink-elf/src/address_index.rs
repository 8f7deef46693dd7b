//! A search among sorted addresses that touches two or three cache lines, where a binary search touches a dozen.

/// Sorted addresses, divided into about as many buckets of equal width.
#[derive(Default)]
pub struct AddressIndex {
    addresses: Vec<u64>,
    /// How many addresses lie below each bucket, and lastly their number.
    below: Vec<u32>,
    /// The logarithm of a bucket's width.
    shift: u32,
}

impl AddressIndex {
    /// `addresses` must not fall.
    pub fn new(addresses: Vec<u64>) -> Self {
        let (Some(&first), Some(&last)) = (addresses.first(), addresses.last()) else {
            return Self::default();
        };
        let shift = ((last - first) / addresses.len() as u64).checked_ilog2().unwrap_or(0);
        let mut below = Vec::new();
        for (count, address) in addresses.iter().enumerate() {
            below.resize(((address - first) >> shift) as usize + 1, count as u32);
        }
        below.push(addresses.len() as u32);
        Self { addresses, below, shift }
    }

    /// How many of the addresses are at most `address`.
    #[inline]
    pub fn count_up_to(&self, address: u64) -> usize {
        let Some(distance) = self.addresses.first().and_then(|&first| address.checked_sub(first)) else {
            return 0;
        };
        match self.below.get((distance >> self.shift) as usize..) {
            Some(&[start, end, ..]) => {
                let bucket = &self.addresses[start as usize..end as usize];
                start as usize + bucket.partition_point(|&it| it <= address)
            }
            _ => self.addresses.len(),
        }
    }

    /// The highest of the addresses that is at most `address`.
    #[inline]
    pub fn last_up_to(&self, address: u64) -> Option<u64> {
        self.addresses[..self.count_up_to(address)].last().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::AddressIndex;

    #[test]
    fn agrees_with_counting() {
        let values = [0, 1, 2, 7, 8, 9, 5000, 5001, 1 << 40, u64::MAX - 1, u64::MAX];
        for subset in 0..1 << values.len() {
            for repeats in [1, 3] {
                let chosen = values.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1);
                let addresses: Vec<u64> = chosen.flat_map(|(_, &it)| vec![it; repeats]).collect();
                let index = AddressIndex::new(addresses.clone());
                for address in values.iter().flat_map(|&it| [it, it.wrapping_add(3)]) {
                    assert_eq!(
                        index.count_up_to(address),
                        addresses.iter().filter(|&&it| it <= address).count()
                    );
                }
            }
        }
    }
}
