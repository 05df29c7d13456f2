//! Frees all that it allocates, apart from the standard library's own blocks, unless it is told to
//! `leak`. Built with --test, it is a test harness that does the same.
use std::{env, hint, io, mem, sync::mpsc, thread, time::Duration};

fn nap() {
    thread::sleep(Duration::from_millis(20));
}

fn main() {
    println!("started");
    match env::args().nth(1).as_deref() {
        Some("channel") => {
            let (sender, receiver) = mpsc::channel();
            let worker = thread::spawn(move || (nap(), sender.send(7).unwrap()));
            receiver.recv().unwrap();
            worker.join().unwrap();
        }
        Some("scope") => thread::scope(|scope| drop(scope.spawn(nap))),
        Some("stdin") => drop(io::stdin().read_line(&mut String::new())),
        Some("leak") => mem::forget(hint::black_box(vec![1u8; 777])),
        _ => {}
    }
}

#[test]
fn naps() {
    nap();
}
