mod store {
    pub struct Shelf<T>(pub T);

    pub trait Stock {
        fn stock(&self, bytes: usize);
    }

    impl<T> Stock for Shelf<T> {
        #[inline(never)]
        fn stock(&self, bytes: usize) {
            let leaked = Box::leak(vec![1u8; bytes].into_boxed_slice());
            println!("{:p}", leaked);
        }
    }
}

fn main() {
    store::Stock::stock(&store::Shelf(1u8), 4321);
}
