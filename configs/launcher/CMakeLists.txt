cmake_minimum_required(VERSION 3.20)
project(waves LANGUAGES CXX CUDA)

add_executable(waves main.cpp waves.cu)
