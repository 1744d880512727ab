# A project that knows tickgate only as installed. Its sources are copies of the examples.
cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)
find_package(tickgate 0.1 REQUIRED)

add_executable(gateway gateway.cpp)
target_compile_features(gateway PRIVATE cxx_std_17)
target_link_libraries(gateway PRIVATE tickgate::tickgate)

add_executable(orders orders.c)
target_link_libraries(orders PRIVATE tickgate::static)
