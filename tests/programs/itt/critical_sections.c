/* OpenMP's runtime reports a frame for each parallel region, and a wait for each critical section.
 */
int main(void) {
    long sum = 0;
    for (int region = 0; region < 5; region++) {
#pragma omp parallel num_threads(3)
        for (int i = 0; i < 100; i++) {
#pragma omp critical
            sum++;
        }
    }
    return sum != 5 * 3 * 100;
}
