//! The input of the rustc workload. It instantiates many generic collections, and is never run.
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, VecDeque};
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::mpsc::channel;

fn tally<T: Clone + Debug + Hash + Ord + Send + 'static>(items: Vec<T>) -> String {
    let (sender, receiver) = channel();
    std::thread::spawn(move || items.into_iter().for_each(|item| sender.send(item).unwrap()));
    let mut places: HashMap<T, BTreeSet<usize>> = HashMap::new();
    for (place, item) in receiver.iter().enumerate() {
        places.entry(item).or_default().insert(place);
    }
    let by_count: BTreeMap<_, _> = places.iter().map(|(item, all)| (all.len(), item)).collect();
    let largest: BinaryHeap<_> = places.keys().cloned().collect();
    let queue: VecDeque<_> = largest.into_sorted_vec().into();
    format!("{:?} {:?}", by_count, queue)
}

fn main() {
    let words: Vec<String> = std::env::args().collect();
    println!("{}", tally(words.iter().map(|word| word.len()).collect()));
    println!("{}", tally(words));
}
