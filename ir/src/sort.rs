//! A stable sort that makes little code.
//!
//! The standard library's sorts take about 10 kB of machine code for each type and key, and the compiler has a score of
//! those. Nearly all of its lists are short, and there this does as they do: it inserts. Longer lists are merged.

/// Up to this length, inserting is quicker than merging.
const SHORT: usize = 20;

/// Sorts the items.
#[inline]
pub fn sort<T: Copy + Ord>(items: &mut [T]) {
    sort_by_key(items, |&item| item);
}

/// Sorts the items by their keys, in O(n log n) time. Those with equal keys keep their order.
#[inline]
pub fn sort_by_key<T: Copy, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if items.len() > 1 {
        merge_sort(items, &key, &mut Vec::new());
    }
}

fn merge_sort<T: Copy, K: Ord>(items: &mut [T], key: &impl Fn(&T) -> K, spare: &mut Vec<T>) {
    if items.len() <= SHORT {
        for mut hole in 1..items.len() {
            let item = items[hole];
            while hole > 0 && key(&item) < key(&items[hole - 1]) {
                items[hole] = items[hole - 1];
                hole -= 1;
            }
            items[hole] = item;
        }
        return;
    }
    let middle = items.len() / 2;
    // Its own merge will need the most.
    spare.clear();
    spare.reserve(middle);
    merge_sort(&mut items[..middle], key, spare);
    merge_sort(&mut items[middle..], key, spare);
    if key(&items[middle - 1]) <= key(&items[middle]) {
        return;
    }
    spare.clear();
    spare.extend_from_slice(&items[..middle]);
    // The gap before `right` is as long as what is left in `spare`.
    let (mut left, mut right) = (0, middle);
    while left < middle && right < items.len() {
        let takes_right = key(&items[right]) < key(&spare[left]);
        items[left + right - middle] = if takes_right { items[right] } else { spare[left] };
        left += usize::from(!takes_right);
        right += usize::from(takes_right);
    }
    items[left + right - middle..right].copy_from_slice(&spare[left..]);
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        for len in (0..100).chain([1000, 4097]) {
            let scrambled = |index: u32| (index + len).wrapping_mul(0x9e37_79b9).rotate_left(13);
            let patterns: [&dyn Fn(u32) -> u32; 5] = [
                &scrambled,
                &|index| scrambled(index) % 5,
                &|index| index,
                &|index| (len - index) / 3,
                &|_| 0,
            ];
            for pattern in patterns {
                let mut items = Vec::from_iter((0..len).map(|index| (pattern(index), index)));
                let mut expected = items.clone();
                expected.sort_by_key(|item| item.0);
                super::sort_by_key(&mut items, |item| item.0);
                assert_eq!(items, expected);
            }
        }
    }
}
