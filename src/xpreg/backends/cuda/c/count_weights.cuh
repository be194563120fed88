/* For each thread, a row of `parts`: how many weights are invalid, how many are positive, and the
 * sum of the logarithms of those.
 */
KERNEL count_weights(const char *weights, const Layout layout, double *parts) {
    double invalid = 0, positive = 0, logs = 0;
    for (Reader reader(layout, nullptr, nullptr, weights); reader.height; reader.fetch()) {
        reader.each([&](int, double weight) {
            invalid += !(0 <= weight && weight <= 0x1.fffffffffffffp1023);
            positive += weight > 0;
            logs += log(weight > 0 ? weight : 1);
        });
    }
    double *own = parts + 3 * ((Size)blockIdx.x * THREADS + threadIdx.x);
    own[0] = invalid, own[1] = positive, own[2] = logs;
}
