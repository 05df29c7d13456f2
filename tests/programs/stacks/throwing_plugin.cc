/* A plugin that throws and catches an exception. The C++ runtime then allocates, and asks the
 * dynamic loader about each frame. */
#include <stdexcept>
#include <string>

extern "C" void *plugin_entry(size_t size) {
    try {
        throw std::runtime_error(std::string(100 + size, 'x'));
    } catch (const std::exception &) {
        return nullptr;
    }
}
