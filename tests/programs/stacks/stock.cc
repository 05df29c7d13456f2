// The second unit of orders.cc. It has cold parts, nested scopes, a lambda and discarded code.
#include <algorithm>
#include <vector>

#include "orders.h"

int never_called(int size) { return std::vector<long>(size).at(3); }

int shop::restock(int shelves) {
    std::vector<int> sizes;
    for (int shelf = 0; shelf < 5 * shelves; shelf++) {
        int size = 10 + shelf % 3;
        sizes.push_back(size);
    }
    std::sort(sizes.begin(), sizes.end(), [](int first, int second) { return first > second; });
    free(kept = reserve(sizes.at(shelves)));
    return sizes.size();
}
