/* oneDNN reports a task for each primitive that it executes. */
#include <dnnl.hpp>

int main() {
    using namespace dnnl;
    engine cpu(engine::kind::cpu, 0);
    stream queue(cpu);
    memory::desc shape({64, 64}, memory::data_type::f32, memory::format_tag::ab);
    memory::desc transposed({64, 64}, memory::data_type::f32, memory::format_tag::ba);
    memory source(shape, cpu), target(transposed, cpu);
    reorder transposition(source, target);
    for (int i = 0; i < 7; i++) transposition.execute(queue, source, target);
    queue.wait();
}
